"""The encoders, by their names in a model's file."""

from .base import Encoder
from .entries import Entry
from .items import Items
from .offsets import Offset
from .rates import Rates
from .times import Calendar

_ENCODERS: dict[str, type[Encoder]] = {kind.name: kind for kind in (Calendar, Items, Offset, Rates)}


def encoder_to_json(encoder: Encoder) -> Entry:
    """Return an encoder's entry, with its name."""
    return {encoder.name: encoder.to_json()}


def encoder_from_json(entry: Entry) -> Encoder:
    """Undo `encoder_to_json`."""
    ((name, fields),) = entry.items()
    return _ENCODERS[name].from_json(fields)
