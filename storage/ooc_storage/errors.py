"""Expected failures. Each message names the cause and what to do about it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class OocBoostError(Exception):
    """The base class of every failure that ooc-boost expects.

    It covers bad input, a memory limit that is too low, a damaged file, a failed cluster and a
    missing optional package. Errors about an argument or the memory limit are also `ValueError`s.

    Examples
    --------
    >>> import ooc_boost as ob
    >>> try:
    ...     ob.load_model("absent.json")
    ... except ob.OocBoostError as error:
    ...     print(error)
    There is no model file 'absent.json'.
    """


class InputError(OocBoostError, ValueError):
    """Data, a column or a path that cannot be used as asked."""


class ParameterError(InputError):
    """A parameter or option that is unknown, unsupported or out of range."""


class MemoryLimitError(OocBoostError, ValueError):
    """The memory limit cannot hold the job. `enough` is a limit that would, in bytes, or 0."""

    def __init__(self, message: str, enough: int = 0) -> None:
        super().__init__(message)
        self.enough = enough


class StorageError(OocBoostError):
    """A store or model is damaged, or a disk refused to read or write."""


class ClusterError(OocBoostError):
    """A scheduler cannot be reached, or its workers cannot do the job."""


class WorkerLostError(ClusterError):
    """A worker died or cannot be reached. The job can be tried again on those that are left."""


class MissingExtraError(OocBoostError, ImportError):
    """An optional dependency is not installed."""


def refuse_newer_format(version: object, known: int, subject: str) -> None:
    """Raise `StorageError` if `version` is later than `known`. `subject` names the file."""
    if isinstance(version, int) and version > known:
        raise StorageError(
            f"{subject} has format version {version}, and this release reads up to "
            f"version {known}. Upgrade ooc-boost."
        )


def missing_extra(purpose: str, package: str, extra: str) -> MissingExtraError:
    """The error to raise when `purpose` needs `package`, which the extra `extra` installs."""
    return MissingExtraError(
        f"{purpose} needs {package}, from the extra {extra!r}. Run: pip install {package}"
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name. It may be empty."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote up to `limit` names for a message, and count the rest."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


@contextmanager
def os_errors(action: str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `StorageError`: "Cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action}: {error.strerror or error}.") from error
