"""Byte counts as people write and read them."""

import math
import re

from .errors import ParameterError

MIB = 1 << 20
_KIB = 1 << 10
_GIB = 1 << 30
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(ib?|b)?|b)?", re.IGNORECASE)


def parse_size(size: int | float | str) -> int:
    """Convert a memory limit to bytes, or raise `ParameterError`.

    `2GB` counts in powers of 1,000. `2GiB` and `2g` count in powers of 1,024.
    """
    amount = 0.0
    if isinstance(size, int | float):
        amount = size
    elif match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, suffix = match.groups()
        base = 1000 if (suffix or "").lower() == "b" else 1024
        exponent = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        amount = float(number) * base**exponent
    if not 1 <= amount < math.inf:
        raise ParameterError(
            f"The memory limit {size!r} is not a size. Write it as 512MiB, 2GB, 1.5g or in bytes."
        )
    return int(amount)


def format_size(size: float) -> str:
    """Write a number of bytes for a message. KiB and MiB are rounded up."""
    if size >= 10 * _GIB:
        return f"{size / _GIB:,.1f} GiB"
    if size >= MIB:
        return f"{math.ceil(size / MIB):,} MiB"
    if size >= _KIB:
        return f"{math.ceil(size / _KIB):,} KiB"
    return f"{size:.0f} bytes"
