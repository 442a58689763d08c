"""An open store: its manifest, its parts, and the caches derived from them."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .arrays import Array
from .errors import InputError, os_errors
from .format.chunks import create_group, read_attributes
from .format.manifest import LabelKind, Manifest, data_folders
from .format.parts import Arrays, Fields, PartReader, PartWriter, ReadMeter
from .format.text import look_up, text_array, unpack_text
from .resources import PathLike, Resources

_CACHE_FOLDER = "cache"


class Targets(NamedTuple):
    labels: Array  # A text label is the position of its class in the manifest.
    weights: Array | None


def is_store(path: object) -> bool:
    """Whether a build has written at `path`, even if it did not finish."""
    return isinstance(path, str | os.PathLike) and bool(data_folders(Path(path).expanduser()))


class BlockStore:
    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A store is named by its path, not by a {type(path).__name__}.")
        self.path = Path(path).expanduser()
        self.manifest = Manifest.read(self.path)
        self.data_folder = self.path.absolute() / self.manifest.data_folder
        self.cache_folder = self.data_folder / _CACHE_FOLDER
        self.block_rows = self.manifest.block_rows
        self.rows = sum(self.block_rows)
        self.blocks = [block for block, rows in enumerate(self.block_rows) if rows]
        bounds = [*self.manifest.group_starts, len(self.manifest.features)]
        self.groups = [range(start, end) for start, end in pairwise(bounds)]

    def tiles(self, meter: ReadMeter, only: Iterable[str] | None = None) -> PartReader:
        """The sorted tiles, keyed by block and column group."""
        return self._parts("tiles", self.manifest.tiles, meter, only)

    def targets(self, meter: ReadMeter) -> PartReader:
        """The labels and weights, keyed by block and 0."""
        return self._parts("targets", self.manifest.targets, meter, None)

    def unpack_targets(self, arrays: Arrays) -> Targets:
        labels = arrays["label"]
        if self.manifest.label.kind is LabelKind.TEXT:
            dictionary = unpack_text(arrays["text"], arrays["text_lengths"])
            classes = look_up(dictionary, text_array(self.manifest.label.classes))
            labels = classes[labels.astype(np.intp)]
        return Targets(labels, None if self.manifest.weight is None else arrays["weight"])

    def stored_bytes(self) -> int:
        meter = ReadMeter()
        return int(self.tiles(meter).stored_bytes.sum() + self.targets(meter).stored_bytes.sum())

    def _parts(
        self, name: str, description: dict[str, Any], meter: ReadMeter, only: Iterable[str] | None
    ) -> PartReader:
        remedy = f"Build the store {str(self.path)!r} again."
        return PartReader(self.data_folder / name, description, meter, remedy, only)


class DerivedCaches:
    """Parts computed from a store, kept in it for later runs, or in scratch if it is read-only."""

    def __init__(self, store: BlockStore, resources: Resources, meter: ReadMeter) -> None:
        self._store = store
        self._resources = resources
        self._meter = meter
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def get(
        self, kind: str, settings: object, fields: Fields, fill: Callable[[PartWriter], None]
    ) -> PartReader:
        """Open the cache of this kind and these settings, calling `fill` if there is none."""
        digest = hashlib.sha256(json.dumps([settings, fields]).encode()).hexdigest()
        folder = self._store.cache_folder / f"{kind}-{digest[:16]}"
        if "parts" not in read_attributes(folder):
            folder = self._writable_home() / folder.name
            self._build(folder, fields, fill)
        remedy = f"Delete the cache {str(folder)!r}, and the next run will rebuild it."
        return PartReader(folder, read_attributes(folder)["parts"], self._meter, remedy)

    def _writable_home(self) -> Path:
        home = self._store.cache_folder
        try:
            create_group(home)
        except OSError:
            return self._cleanup.enter_context(self._resources.scratch_folder())
        return home

    def _build(self, folder: Path, fields: Fields, fill: Callable[[PartWriter], None]) -> None:
        unfinished = folder.with_name(f"unfinished-{secrets.token_hex(6)}")
        try:
            writer = PartWriter(unfinished, fields)
            fill(writer)
            with os_errors(f"write the cache {str(folder)!r}"):
                create_group(unfinished, {"parts": writer.finish()})
                # Another run may have finished the same cache meanwhile; its content is equal.
                if "parts" not in read_attributes(folder):
                    shutil.rmtree(folder, ignore_errors=True)
                    _rename_unless_taken(unfinished, folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def _rename_unless_taken(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError:
        if "parts" not in read_attributes(target):
            raise
