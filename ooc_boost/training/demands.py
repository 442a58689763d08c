"""The data that a run reads again and again, and that is faster to keep in memory."""

from typing import NamedTuple

from ooc_storage import BlockStore, ReadMeter

from ..features import dense

VALIDATION_KINDS = ("margins", "labels", "values")  # The demands of each validation set.
# A sample's size is a matter of chance.
_SAMPLE_MARGIN = 1.1
_SAMPLE_MARGIN_BYTES = 1 << 16


class Demand(NamedTuple):
    """One kind of data. The memory plan gives it an allowance under the same name."""

    name: str
    size: int
    spills: bool = False  # What is not resident goes to scratch, rather than staying in the store.
    reads: float = 1.0  # About how often a round reads it.
    is_sample: bool = False


def sampled(whole: Demand, share: float) -> Demand:
    """A sample's copy of some data of all the rows."""
    size = int(whole.size * share * _SAMPLE_MARGIN) + _SAMPLE_MARGIN_BYTES
    return Demand(f"sampled {whole.name}", size, spills=True, reads=whole.reads, is_sample=True)


def gradients_demand(store: BlockStore, outputs: int) -> Demand:
    """A float32 gradient and hessian for each row and output."""
    return Demand("gradients", store.own_rows * outputs * 8, spills=True)


def margins_demand(store: BlockStore, outputs: int) -> Demand:
    """A float32 margin for each row and output."""
    return Demand("margins", store.own_rows * outputs * 4, spills=True)


def positions_demand(store: BlockStore, outputs: int, item_bytes: int) -> Demand:
    """Each row's node in each of a round's trees."""
    return Demand("positions", store.own_rows * outputs * item_bytes, spills=True)


def labels_demand(store: BlockStore) -> Demand:
    """The labels, with any weights, base margins and groups."""
    return Demand("labels", int(store.targets(ReadMeter()).decoded_bytes.sum()))


def values_demand(store: BlockStore, features: int) -> Demand:
    """The features' values in the order of the rows."""
    return Demand("values", dense.resident_bytes(store, features))


def sorted_blocks_demand(store: BlockStore) -> Demand:
    """The store's own tiles."""
    return Demand("sorted blocks", int(store.tiles(ReadMeter()).decoded_bytes.sum()))


def validation_demand_name(kind: str, set_name: str) -> str:
    """The name of a validation set's demand of one of the `VALIDATION_KINDS`."""
    return f"{kind} of {set_name!r}"


def validation_demands(
    name: str, store: BlockStore, outputs: int, features: int, rounds: int
) -> list[Demand]:
    """What scoring a validation set reads, if it is scored that many `rounds` at a time."""
    margins = margins_demand(store, rounds * outputs)._replace(reads=1 / rounds)
    values = values_demand(store, features)._replace(reads=1 / rounds)
    labels = labels_demand(store)
    # The margins of several rounds are large, and no more often read than the values.
    demands = [margins, labels, values] if rounds == 1 else [labels, values, margins]
    return [demand._replace(name=validation_demand_name(demand.name, name)) for demand in demands]
