"""What a store remembers of its files, to tell later which are new, moved or changed."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import suppress

from ..errors import InputError, OocBoostError, listing
from ..format.manifest import SourceRecord
from ..store import BlockStore
from .locations import Location
from .partitions import keys_in

log = logging.getLogger("ooc_boost")

# The footer, at the end, has the size, place and range of every column in every row group.
_DIGESTED_BYTES = 1 << 18


def record_of(file: Location) -> SourceRecord:
    end = file.read(max(0, file.size - _DIGESTED_BYTES), min(file.size, _DIGESTED_BYTES))
    return SourceRecord(
        file.identity, file.size, file.modified_ns, hashlib.sha256(end).hexdigest()[:16]
    )


def announce_changes(store: BlockStore) -> None:
    """A file that is gone is no cause for a notice: the store has its rows."""
    changed = []
    for record in store.manifest.sources:
        with suppress(OocBoostError):
            file = Location.find(record.name) if os.path.isabs(record.name) else None
            if file is not None and file.exists and _has_changed(file, record):
                changed.append(record.name)
    if changed:
        message = "The store %r holds older rows of files that have changed since: %s."
        log.warning(message, str(store.path), listing(changed, 3))


def new_files(
    files: Sequence[Location], records: Sequence[SourceRecord]
) -> tuple[list[Location], list[SourceRecord]]:
    """The files that are not on record, and the records with their files' present names."""
    records = _after_moves(files, records)
    known = {record.name: record for record in records}
    old = [file for file in files if file.identity in known]
    if changed := [file.name for file in old if _has_changed(file, known[file.identity])]:
        raise InputError(
            f"Cannot append, since files that the store holds have changed: {listing(changed, 3)}. "
            "Build it again with --overwrite (overwrite=True in Python)."
        )
    if touched := [f for f in old if f.modified_ns != known[f.identity].modified_ns]:
        message = "Files with a new time but the same size and footer count as unchanged: %s."
        log.warning(message, listing((file.name for file in touched), 3))
        known |= {
            f.identity: known[f.identity]._replace(modified_ns=f.modified_ns) for f in touched
        }
    new = [file for file in files if file.identity not in known]
    if new and files[: len(old)] != old:
        log.warning(
            "New files, such as %r, sort before old ones, but their rows go last. "
            "A fresh build would have another order, and so a slightly different model.",
            new[0].name,
        )
    return new, [known[record.name] for record in records]


def _has_changed(file: Location, record: SourceRecord) -> bool:
    if file.size != record.size:
        return True
    return file.modified_ns != record.modified_ns and record_of(file).digest != record.digest


def _after_moves(files: Sequence[Location], records: Sequence[SourceRecord]) -> list[SourceRecord]:
    """One file that turns up elsewhere shows where its whole folder has gone."""
    present, known = {file.identity for file in files}, {record.name for record in records}
    absent = {(_likeness(r.name, r.size), r.digest): r for r in records if r.name not in present}
    likenesses = {likeness for likeness, _ in absent}
    moves = {}
    for file in files:
        likeness = _likeness(file.identity, file.size)
        is_candidate = file.identity not in known and likeness in likenesses
        if is_candidate and (record := absent.get((likeness, record_of(file).digest))):
            before, now = record.name.split("/"), file.identity.split("/")
            while min(len(before), len(now)) > 1 and before[-1] == now[-1]:
                del before[-1], now[-1]
            moves["/".join(before) + "/"] = "/".join(now) + "/"
    for before_path, now_path in moves.items():
        log.warning("The files in %r are those that the store read in %r.", now_path, before_path)

    def renamed(name: str) -> str:
        moved = (now + name[len(old) :] for old, now in moves.items() if name.startswith(old))
        return name if name in present else next((n for n in moved if n in present), name)

    return [record._replace(name=renamed(record.name)) for record in records]


def _likeness(name: str, size: int) -> tuple[object, ...]:
    folder, base_name = os.path.split(name)
    return base_name, size, *keys_in(folder).items()
