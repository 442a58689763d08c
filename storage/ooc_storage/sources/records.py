"""What a store remembers of its files, to tell later which are new, moved or changed."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..errors import InputError, OocBoostError, listing
from ..format.manifest import SourceRecord
from ..fs.paths import AnyPath
from ..store.block_store import BlockStore
from .listing import Listing
from .partitions import keys_in

log = logging.getLogger("ooc_boost")

# A file's end, with its footer, is digested. All of it would mean reading every table twice.
_LOCAL_DIGEST_BYTES = 1 << 22
_REMOTE_DIGEST_BYTES = 1 << 18
_REBUILD = "Build it again with --overwrite (overwrite=True in Python)."


def record_of(file: AnyPath) -> SourceRecord:
    end = file.read(file.size - _digested_bytes(file), _digested_bytes(file))
    return SourceRecord(
        file.identity, file.size, file.modified_ns, hashlib.sha256(end).hexdigest()[:16]
    )


def announce_changes(store: BlockStore) -> None:
    """A file that is gone is no cause for a notice: the store has its rows."""
    changed = []
    for record in store.manifest.sources:
        with suppress(OocBoostError):
            file = AnyPath.find(record.name) if os.path.isabs(record.name) else None
            if file is not None and file.exists and _has_changed(file, record):
                changed.append(record.name)
    if changed:
        message = "The store %r holds older rows of files that have changed since: %s."
        log.warning(message, str(store.path), listing(changed, 3))


def new_files(
    found: Listing, records: Sequence[SourceRecord]
) -> tuple[list[AnyPath], list[SourceRecord]]:
    """The files that are not on record, and the records with their files' present names."""
    files = found.files
    records = _after_renames(files, _after_moves(files, records))
    known = {record.name: record for record in records}
    old = [file for file in files if file.identity in known]
    if changed := [file.name for file in old if _has_changed(file, known[file.identity])]:
        raise InputError(
            "Cannot append, since the sizes or times of files that the store holds have changed: "
            f"{listing(changed, 3)}. {_REBUILD}"
        )
    new = [file for file in files if file.identity not in known]
    named = {root.identity for root in found.roots}
    _check_replacements([file for file in new if file.identity not in named], known)
    if new and files[: len(old)] != old:
        log.warning(
            "New files, such as %r, sort before old ones, but their rows go last. "
            "A fresh build would have another order, and so a slightly different model.",
            new[0].name,
        )
    return new, records


def _has_changed(file: AnyPath, record: SourceRecord) -> bool:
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


def _check_replacements(new: Sequence[AnyPath], known: Iterable[str]) -> None:
    """Engines rewrite a folder under new file names, and its rows must not count twice."""
    recorded = defaultdict(set)
    for folder, base_name in map(os.path.split, known):
        recorded[folder].add(base_name)
    for folder, file in {os.path.dirname(file.identity): file for file in new}.items():
        present = next(file.ancestors()).children() if folder in recorded else []
        if not (gone := recorded[folder] - {entry.base_name for entry in present}):
            continue
        facts = f"{folder!r} has new files, and has lost {listing(sorted(gone), 3)}"
        if gone == recorded[folder] or "=" in os.path.basename(folder):
            raise InputError(
                f"Cannot append, since {facts}, whose rows the store holds. If the new files have "
                f"other rows, name them in place of the folder. Otherwise: {_REBUILD}"
            )
        log.warning("%s, whose rows stay. If the new files repeat those, they count twice.", facts)


def _after_renames(files: Sequence[AnyPath], records: list[SourceRecord]) -> list[SourceRecord]:
    """Renaming a file within its folder keeps its size, time and digest."""
    present = {file.identity for file in files}
    known = {record.name for record in records}
    absent = {
        (os.path.dirname(r.name), r.size, r.modified_ns): r
        for r in records
        if r.name not in present
    }
    renamed = {}
    for file in (file for file in files if file.identity not in known):
        record = absent.get((os.path.dirname(file.identity), file.size, file.modified_ns))
        if record and record_of(file).digest == record.digest and not _still_exists(record, file):
            renamed[record.name] = file.identity
    return [record._replace(name=renamed.get(record.name, record.name)) for record in records]


def _still_exists(record: SourceRecord, sibling: AnyPath) -> bool:
    return next(sibling.ancestors()).child(os.path.basename(record.name)).looked_up().exists


def _after_moves(files: Sequence[AnyPath], records: Sequence[SourceRecord]) -> list[SourceRecord]:
    """One file that turns up elsewhere shows where its whole folder has gone."""
    present = {file.identity for file in files}
    known = {record.name for record in records}
    absent = {(_likeness(r.name, r.size), r.digest): r for r in records if r.name not in present}
    likenesses = {likeness for likeness, _ in absent}
    moves = {}
    for file in files:
        likeness = _likeness(file.identity, file.size)
        is_candidate = file.identity not in known and likeness in likenesses
        if is_candidate and (record := absent.get((likeness, record_of(file).digest))):
            before = record.name.split("/")
            now = file.identity.split("/")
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
