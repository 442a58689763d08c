"""Reporting what deltalake or pyiceberg raises."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ...errors import InputError, OocBoostError
from ...fs.urls import shown_error

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SECRET_WORDS = ("key", "secret", "token", "password", "credential")


@contextmanager
def library_errors(subject: str, secrets: Iterable[str] = ()) -> Iterator[None]:
    """Turn any failure in the block into "Cannot read <subject>: <reason>.", without `secrets`.

    A damaged log makes the libraries raise almost anything, from `KeyError` to their own types.
    """
    try:
        yield
    except (OocBoostError, MemoryError):
        raise
    except Exception as error:
        reason = _COLOUR.sub("", shown_error(error)) or type(error).__name__
        for secret in secrets:
            reason = reason.replace(secret, "***")
        # The cause is left out of tracebacks, since a server's answer may quote the secrets.
        raise InputError(f"Cannot read {subject}: {reason}.") from None


def secrets_in(options: Mapping[str, object]) -> list[str]:
    """Return the values of the options that no message may show."""
    return [
        value
        for name, value in options.items()
        if isinstance(value, str) and value and any(word in name.lower() for word in _SECRET_WORDS)
    ]
