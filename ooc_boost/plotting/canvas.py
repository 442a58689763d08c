"""What the pictures share: matplotlib, and users' text drawn as it is."""

import logging
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from rich.cells import cell_len, chop_cells

from ooc_storage.errors import missing_extra, printable

from ..ensemble.content import ModelContent
from ..model.loading import read_model
from ..model.model import Model, content_of

log = logging.getLogger("ooc_boost")


def pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise missing_extra("Plotting", "matplotlib", "plot") from error
    return plt


def content_to_draw(model: Any) -> ModelContent:
    """Of a model, its path, or a fitted estimator."""
    model = getattr(model, "model_", model)
    return content_of(model) if isinstance(model, Model) else read_model(model)


class Lettering:
    """Finds installed fonts for characters that the default one lacks, and escapes the rest."""

    def __init__(self, texts: Iterable[str]) -> None:
        from matplotlib import font_manager

        default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        lacking = {
            c for text in texts for c in printable(text) if not default.get_char_index(ord(c))
        }
        families = [default.family_name]
        for entry in sorted(font_manager.fontManager.ttflist, key=lambda e: (e.name, e.fname)):
            # The last resort has a box for every character, and STIX's extras are not Unicode.
            is_plain = entry.style == "normal" and entry.weight in (400, 500, "normal")
            if lacking and is_plain and not entry.name.startswith(("Last Resort", "STIXNon", "cm")):
                with suppress(OSError, RuntimeError):
                    font = font_manager.get_font(entry.fname)
                    if found := {c for c in lacking if font.get_char_index(ord(c))}:
                        families = [*families, entry.name]
                        lacking = lacking - found
        if lacking:
            message = (
                "No installed font has %r, so it is drawn as an escape. Install one, such as Noto."
            )
            log.warning(message, "".join(sorted(lacking)[:8]))
        self._escapes = {ord(c): c.encode("unicode_escape").decode() for c in lacking}
        self.style: dict[str, Any] = {"fontfamily": families, "parse_math": False, "usetex": False}

    def fit(self, text: str, width: int, lines: int = 1) -> str:
        """Cut in the middle, since long names often differ only at one end."""
        text = printable(text).translate(self._escapes)
        room = width * lines
        if cell_len(text) > room:
            half = (room - lines) // 2
            text = f"{chop_cells(text, half)[0]}…{chop_cells(text[::-1], half)[0][::-1]}"
        by_words = textwrap.wrap(text, width, break_on_hyphens=False)
        fits = len(by_words) <= lines and all(cell_len(line) <= width for line in by_words)
        return "\n".join(by_words if fits else chop_cells(text, width))


def spelled(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"
