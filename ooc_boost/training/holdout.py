"""Dividing one store into rows to train on and rows to validate on."""

from typing import Any

from ooc_storage import BlockStore, Condition, Deal, Draw, Selection, Split, select

from ..param_checks import fraction


def divide(
    store: BlockStore, by: Draw | Deal | tuple[Condition, ...], name: str
) -> list[BlockStore]:
    """Return two views of `store`: the rows to train on, and the rows that `by` holds out.

    `by` is a random draw, a stratified fold, or conditions that the held-out rows meet. `name` is
    for messages.
    """
    return [select(store, Selection(splits=(Split(by, side),)), name) for side in (False, True)]


def numbered(sets: list[BlockStore]) -> dict[str, BlockStore]:
    """Name validation sets `valid`, `valid2`, and so on, so that adding one renames no other."""
    return dict(zip(validation_names(len(sets)), sets, strict=True))


def validation_names(count: int) -> list[str]:
    """Return the names that `numbered` gives to that many sets."""
    return [f"valid{at + 1}" if at else "valid" for at in range(count)]


def fraction_draw(share: Any, seed: int) -> Draw:
    """Return the draw that holds out `share` of the rows, which must be between 0 and 1."""
    return Draw(seed, 0.0, fraction("The validation fraction", share))
