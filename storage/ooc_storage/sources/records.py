"""What a store remembers of its files, to tell later which are new, moved or changed."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import suppress

from ..errors import OocBoostError, listing
from ..format.manifest import SourceRecord
from ..fs.paths import AnyPath
from ..store.block_store import BlockStore
from .partitions import keys_in

log = logging.getLogger("ooc_boost")

# Only a file's end, with its footer, is digested. Digesting it all would read every table twice.
_LOCAL_DIGEST_BYTES = 1 << 22
_REMOTE_DIGEST_BYTES = 1 << 18


def record_of(file: AnyPath) -> SourceRecord:
    """Read the end of a file that has been looked up, and return its record."""
    count = _digested_bytes(file)
    end = file.read(file.size - count, count)
    return SourceRecord(
        name=file.identity,
        size=file.size,
        modified_ns=file.modified_ns,
        digest=hashlib.sha256(end).hexdigest()[:16],
    )


def announce_changes(store: BlockStore) -> None:
    """Warn of local source files that have changed since the store read them.

    A file that is gone gets no warning, since the store has its rows.
    """
    changed = []
    for record in store.manifest.files:
        if not os.path.isabs(record.name):
            continue  # A URL is recorded without its credentials and options.
        with suppress(OocBoostError):
            file = AnyPath.find(record.name)
            if file.exists and has_changed(file, record):
                changed.append(record.name)
    if changed:
        message = "The store %r holds older rows of files that have changed since: %s."
        log.warning(message, str(store.path), listing(changed, 3))


def under_present_names(
    files: Sequence[AnyPath], records: Sequence[SourceRecord]
) -> list[SourceRecord]:
    """Return the records, with the names that any moved or renamed files have among `files`."""
    return _after_renames(files, _after_moves(files, records))


def has_changed(file: AnyPath, record: SourceRecord) -> bool:
    """Whether a file, which must have been looked up, differs from its record."""
    if file.size != record.size:
        return True
    if file.modified_ns == record.modified_ns:
        return False
    # The digest of a large file covers only its end, so it cannot outweigh another time.
    if _digested_bytes(file) < file.size and not file.has_time(record.modified_ns):
        return True
    return record_of(file).digest != record.digest


def _digested_bytes(file: AnyPath) -> int:
    return min(file.size, _LOCAL_DIGEST_BYTES if file.is_local else _REMOTE_DIGEST_BYTES)


def _after_renames(files: Sequence[AnyPath], records: list[SourceRecord]) -> list[SourceRecord]:
    """Update the records of files renamed within their folders, known by size, time and digest."""
    present = {file.identity for file in files}
    known = {record.name for record in records}
    absent = {
        (os.path.dirname(record.name), record.size, record.modified_ns): record
        for record in records
        if record.name not in present
    }
    renamed = {}
    for file in files:
        if file.identity in known:
            continue
        record = absent.get((os.path.dirname(file.identity), file.size, file.modified_ns))
        if record and record_of(file).digest == record.digest and not _still_exists(record, file):
            renamed[record.name] = file.identity
    return [record._replace(name=renamed.get(record.name, record.name)) for record in records]


def _still_exists(record: SourceRecord, sibling: AnyPath) -> bool:
    """Whether the recorded file is still in the folder of `sibling`."""
    file = sibling.parent / os.path.basename(record.name)
    return file.looked_up().exists


def _after_moves(files: Sequence[AnyPath], records: Sequence[SourceRecord]) -> list[SourceRecord]:
    """Update the records of files whose folder has moved.

    One file that is found elsewhere shows where its whole folder has gone.
    """
    present = {file.identity for file in files}
    known = {record.name for record in records}
    absent = {
        (_likeness(record.name, record.size), record.digest): record
        for record in records
        if record.name not in present
    }
    likenesses = {likeness for likeness, _ in absent}
    moves = {}
    for file in files:
        likeness = _likeness(file.identity, file.size)
        # The likeness is compared first, since a digest takes a read.
        if file.identity in known or likeness not in likenesses:
            continue
        record = absent.get((likeness, record_of(file).digest))
        if record:
            old_folder, new_folder = _moved_folder(record.name, file.identity)
            moves[old_folder] = new_folder
    for old_folder, new_folder in moves.items():
        log.warning("The files in %r are those that the store read in %r.", new_folder, old_folder)

    unclaimed = present - known  # No two records may come to have one name.

    def present_name(name: str) -> str:
        if name in present:
            return name
        for old_folder, new_folder in moves.items():
            moved = new_folder + name.removeprefix(old_folder)
            if name.startswith(old_folder) and moved in unclaimed:
                unclaimed.remove(moved)
                return moved
        return name

    return [record._replace(name=present_name(record.name)) for record in records]


def _moved_folder(old_name: str, new_name: str) -> tuple[str, str]:
    """Drop the components that a file's old and new names end with. Both results end in `/`."""
    old = old_name.split("/")
    new = new_name.split("/")
    while min(len(old), len(new)) > 1 and old[-1] == new[-1]:
        old.pop()
        new.pop()
    return "/".join(old) + "/", "/".join(new) + "/"


def _likeness(name: str, size: int) -> tuple[object, ...]:
    """What a file keeps when its folder moves: its base name, size and partition keys."""
    folder, base_name = os.path.split(name)
    return base_name, size, *keys_in(folder).items()
