"""The lengths of the lists whose elements are a model's features."""

from collections.abc import Iterable, Mapping

from ooc_storage.errors import InputError


def list_lengths(features: Iterable[str], columns: Iterable[str]) -> dict[str, int]:
    """Return the length of each list among `columns` that has an element among `features`."""
    names = set(columns)
    lengths = {}
    for feature in features:
        parent, dot, last = feature.rpartition(".")
        if dot and last.isdecimal() and parent in names and parent not in lengths:
            lengths[parent] = _length(parent, names)
    return lengths


def refuse_longer_lists(lengths: Mapping[str, int], columns: Iterable[str], where: str) -> None:
    """Raise `InputError` if a list among `columns` is longer than it was in training.

    Its first elements would mean something else, as those of another embedding do.
    """
    names = set(columns) if lengths else set()
    for name, length in lengths.items():
        if f"{name}.{length}" in names:
            raise InputError(
                f"The lists in {name!r} have {length:,} values in training, "
                f"but {_length(name, names):,} in {where}."
            )


def _length(name: str, columns: set[str]) -> int:
    """Count the elements that the list `name` has among `columns`."""
    length = 0
    while f"{name}.{length}" in columns:
        length += 1
    return length
