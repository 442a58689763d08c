"""How a source's files differ from those that a store has read."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..errors import InputError, listing
from ..format.manifest import SourceRecord
from ..format.version_1 import UNPLACED
from ..fs.paths import AnyPath
from .listing import Listing
from .partitions import keys_in, keys_of
from .records import has_changed, record_of, under_present_names

log = logging.getLogger("ooc_boost")

USE_SYNC = "To make the store hold the source's present rows, pass --sync (sync=True in Python)."


@dataclass(frozen=True)
class FileChanges:
    """A listing, compared with a store's records.

    Attributes:
        sources: The store's records. Those of files that have moved have their present names.
        new: The listed files that have no record.
        changed: The listed files that differ from their records.
        unlisted: The records of the files that are not listed.
    """

    listing: Listing
    sources: list[SourceRecord]
    new: list[AnyPath]
    changed: list[AnyPath]
    unlisted: list[SourceRecord]

    @classmethod
    def between(cls, sources: Sequence[SourceRecord], found: Listing) -> Self:
        """Compare a store's `sources` with the files that were `found`."""
        renamed = under_present_names(found.files, sources)
        known = {record.name: record for record in renamed if record.name}
        new = []
        changed = []
        for file in found.files:
            record = known.pop(file.identity, None)
            if record is None:
                new.append(file)
            elif record.state not in (found.state_of(file), UNPLACED) or has_changed(file, record):
                changed.append(file)
        return cls(found, renamed, new, changed, unlisted=list(known.values()))

    @property
    def is_kept(self) -> list[bool]:
        """For each of `sources`, whether it is listed as it was, and its rows can be told."""
        outdated = {"", *(file.identity for file in self.changed)}
        outdated |= {record.name for record in self.unlisted}
        return [each.name not in outdated and each.state != UNPLACED for each in self.sources]

    @property
    def unread(self) -> list[AnyPath]:
        """The listed files that are not kept, in order."""
        kept = {each.name for each, stays in zip(self.sources, self.is_kept, strict=True) if stays}
        return [file for file in self.listing.files if file.identity not in kept]

    def refuse_changed(self) -> None:
        """Raise `InputError` if the store has rows that the source is known to have replaced."""
        if self.changed:
            names = listing((file.name for file in self.changed), 3)
            raise InputError(
                f"Cannot append, since files that the store holds have changed: {names}. {USE_SYNC}"
            )
        if self.listing.table is not None and self.unlisted:
            names = listing((record.name for record in self.unlisted), 3)
            raise InputError(
                f"Cannot append, since the store holds files that the table does not: {names}. "
                f"{USE_SYNC}"
            )


class Suspects(NamedTuple):
    """The names of the files whose rows an append's new ones might repeat."""

    gone: set[str]
    others: set[str]


def refuse_doubtful_append(changes: FileChanges) -> Suspects:
    """Raise `InputError` if the new files look like copies or rewrites of a store's own."""
    new = changes.new
    _refuse_copies(new, changes.sources)
    gone = _gone(changes.unlisted, near=new[0])
    named = {root.identity for root in changes.listing.roots}
    _refuse_rewritten_folders([file for file in new if file.identity not in named], changes, gone)
    if changes.listing.files[-len(new) :] != new:
        log.warning(
            "New files, such as %r, sort before old ones, but their rows go last. "
            "A fresh build would have another order, and so a slightly different model.",
            new[0].name,
        )
    # Rows that differ in a partition key are not the same rows.
    new_keys = {tuple(keys_of(file).items()) for file in new}
    names = {record.name for record in changes.sources}
    alike = {name for name in names if not all(_differ(name, dict(keys)) for keys in new_keys)}
    return Suspects(gone=alike.intersection(gone), others=alike.difference(gone))


def _differ(name: str, keys: dict[str, str | None]) -> bool:
    """Whether the file of that name has another value for any of the partition `keys`."""
    own = keys_in(os.path.dirname(name))
    return any(own[key] != keys[key] for key in own.keys() & keys)


def _refuse_copies(new: Sequence[AnyPath], sources: Sequence[SourceRecord]) -> None:
    by_size = defaultdict(list)
    for record in sources:
        by_size[record.size].append(record)
    for file in new:
        alike = [each for each in by_size[file.size] if not _differ(each.name, keys_of(file))]
        digest = record_of(file).digest if alike else None
        for record in alike:
            if record.digest == digest and (record.rows or record.state == UNPLACED):
                raise InputError(
                    f"Cannot append, since {file.name!r} is a copy of {record.name!r}, whose rows "
                    f"the store holds. {USE_SYNC}"
                )


def _gone(unlisted: Sequence[SourceRecord], near: AnyPath) -> list[str]:
    """Return the names of the files that no longer exist, or cannot be looked for.

    A URL is recorded without its credentials, so only those of the file `near` can be used.
    """
    folders: dict[str, set[str]] = {}
    gone = []
    for record in unlisted:
        folder, base_name = os.path.split(record.name)
        if folder not in folders:
            folders[folder] = _names_in(folder, near)
        if base_name not in folders[folder]:
            gone.append(record.name)
    return gone


def _names_in(folder: str, near: AnyPath) -> set[str]:
    path = AnyPath.named(folder) if os.path.isabs(folder) else None
    for above in near.ancestors():
        if path is None and f"{folder}/".startswith(f"{above.name}/"):
            path = AnyPath(above.system, above.path + folder.removeprefix(above.name), folder)
    if path is None or not path.is_folder:
        return set()
    return {entry.base_name for entry in path.children()}


def _refuse_rewritten_folders(
    new: Sequence[AnyPath], changes: FileChanges, gone: list[str]
) -> None:
    """Refuse a partition that has lost files and gained others, or a folder that has lost all.

    Query engines rewrite a folder under new file names, and may change its rows as they do.
    """
    recorded = defaultdict(set)
    for record in changes.sources:
        recorded[os.path.dirname(record.name)].add(record.name)
    for folder in dict.fromkeys(os.path.dirname(file.identity) for file in new):
        lost = recorded[folder].intersection(gone)
        is_partition = "=" in os.path.basename(folder)
        if lost and (is_partition or lost == recorded[folder]):
            names = listing(sorted(map(os.path.basename, lost)), 3)
            raise InputError(
                f"Cannot append, since {folder!r} has new files, and has lost {names}, whose rows "
                f"the store holds. {USE_SYNC} If the new files have other rows, give their own "
                "paths and not the folder's."
            )
