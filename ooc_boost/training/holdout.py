"""Dividing one store into rows to train on and rows to validate on."""

from typing import Any

from ooc_storage.store.block_store import BlockStore
from ooc_storage.store.conditions import Condition
from ooc_storage.store.selection import Draw, Selection, Split
from ooc_storage.store.views import select

from ..params import fraction


def divide(store: BlockStore, by: Draw | tuple[Condition, ...], name: str) -> list[BlockStore]:
    """The rest, and the rows that are held out."""
    return [select(store, Selection(splits=(Split(by, side),)), name) for side in (False, True)]


def numbered(sets: list[BlockStore]) -> dict[str, BlockStore]:
    """Names for validation sets. The first keeps its name when another is added."""
    return {f"valid{at + 1}" if at else "valid": store for at, store in enumerate(sets)}


def fraction_draw(share: Any, seed: int) -> Draw:
    return Draw(seed, 0.0, fraction("The validation fraction", share))
