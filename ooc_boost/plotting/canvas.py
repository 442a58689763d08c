"""What the pictures share: importing matplotlib, loading the model, and drawing users' text."""

import logging
import textwrap
from collections.abc import Iterable
from typing import Any

from rich.cells import cell_len, chop_cells

from ooc_storage.errors import missing_extra, printable

from ..ensemble.content import ModelContent
from ..model.loading import read_model
from ..model.model import Model, content_of

log = logging.getLogger("ooc_boost")

# Last Resort has a box for every character, and the others are not laid out as Unicode.
_UNUSABLE_FONTS = ("Last Resort", "STIXNon", "cm")


def pyplot() -> Any:
    """Import and return `matplotlib.pyplot`. If it is missing, the error names the extra."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise missing_extra("Plotting", "matplotlib", "plot") from error
    return plt


def content_to_draw(model: Any) -> ModelContent:
    """Return the content of a `Model`, a model file or a fitted estimator."""
    model = getattr(model, "model_", model)
    return content_of(model) if isinstance(model, Model) else read_model(model)


class Lettering:
    """Chooses fonts for some texts, and escapes the characters that no installed font has.

    `style` has the keyword arguments with which matplotlib draws them literally, and not as TeX.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        characters: set[str] = set()
        for text in texts:
            characters.update(printable(text))
        families, lacking = _find_fonts(characters)
        if lacking:
            message = (
                "No installed font has %r, so it is drawn as an escape. Install one, such as Noto."
            )
            log.warning(message, "".join(sorted(lacking)[:8]))
        self._escapes = {ord(char): char.encode("unicode_escape").decode() for char in lacking}
        self.style: dict[str, Any] = {"fontfamily": families, "parse_math": False, "usetex": False}

    def fit(self, text: str, width: int, lines: int = 1) -> str:
        """Escape `text`, and wrap it to `lines` lines of `width` characters.

        Longer text is cut in the middle, since long names often differ only at one end.
        """
        text = printable(text).translate(self._escapes)
        room = width * lines
        if cell_len(text) > room:
            half = (room - lines) // 2
            start = chop_cells(text, half)[0]
            end = chop_cells(text[::-1], half)[0][::-1]
            text = f"{start}…{end}"
        by_words = textwrap.wrap(text, width, break_on_hyphens=False)
        fits = len(by_words) <= lines and all(cell_len(line) <= width for line in by_words)
        return "\n".join(by_words if fits else chop_cells(text, width))


def _find_fonts(characters: set[str]) -> tuple[list[str], set[str]]:
    """Return font families for `characters`, the default first, and the characters they lack."""
    from matplotlib import font_manager

    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families = [default.family_name]
    lacking = characters - _covered_by(default, characters)
    installed = font_manager.fontManager.ttflist
    for entry in sorted(installed, key=lambda entry: (entry.name, entry.fname)):
        if not lacking:
            break
        is_plain = entry.style == "normal" and entry.weight in (400, 500, "normal")
        if not is_plain or entry.name.startswith(_UNUSABLE_FONTS):
            continue
        try:
            found = _covered_by(font_manager.get_font(entry.fname), lacking)
        except (OSError, RuntimeError):  # matplotlib's cached list may name a font that is gone.
            continue
        if found:
            families.append(entry.name)
            lacking -= found
    return families, lacking


def _covered_by(font: Any, characters: set[str]) -> set[str]:
    return {char for char in characters if font.get_char_index(ord(char))}


def format_number(number: float) -> str:
    """Format a score or a cover: as a whole number from 100 on, and otherwise to three digits."""
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"
