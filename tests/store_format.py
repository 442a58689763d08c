"""Reads a store with zarr and NumPy alone, as docs/store-format.md describes it."""

from pathlib import Path

import numpy as np
import zarr


class Grid:
    def __init__(self, root, description):
        self.root, self.description = root, description
        index = self._element(description["index"][0], 0, "int64")
        self.index = index.reshape(*description["grid"], -1)

    def _element(self, pack, number, dtype):
        return np.frombuffer(self.root[pack][number : number + 1][0], dtype)

    def part(self, block, group):
        pack, _, element, _, *records = self.index[block, group]
        arrays = {}
        for (name, dtype), items in zip(self.description["fields"], records[::3], strict=True):
            arrays[name] = np.empty(0, dtype)
            if items:
                arrays[name] = self._element(self.description["packs"][pack][1], element, dtype)
                element += 1
        return arrays


class Cursor:
    """Hands out the next items of a part's arrays."""

    def __init__(self, part):
        self.left = dict(part)

    def take(self, name, count):
        taken, self.left[name] = self.left[name][:count], self.left[name][count:]
        assert len(taken) == count
        return taken.astype(np.int64)


def sorted_column(cursor, entries, runs):
    if runs:
        lengths = cursor.take("run_lengths", runs) + 1
        keys = np.cumsum(cursor.take("run_steps", runs)).repeat(lengths)
        gaps = np.split(cursor.take("run_gaps", entries), np.cumsum(lengths)[:-1])
        rows = np.concatenate([np.cumsum(run) for run in gaps]) % 2**16
    else:
        keys, key = [], 0
        for step in cursor.take("plain_steps", entries).tolist():
            key = cursor.take("plain_leaps", 1)[0] if step == 0xFFFF else key + step
            keys.append(key)
        rows = cursor.take("plain_rows", entries)
    keys = np.array(keys, np.uint32)
    return np.where(keys >> 31, keys ^ 2**31, ~keys).view(np.float32), rows


def read_with_zarr(store, exact=False):
    """A store's features by name. If `exact`, a number with a rest is an int, and a time in ns."""
    root = zarr.open(store.path, mode="r")
    manifest = root.attrs["ooc_boost_store"]
    tiles = Grid(root, manifest["tiles"])
    columns = {feature["name"]: [] for feature in manifest["features"]}
    for block, row_count in enumerate(manifest["block_rows"]):
        for group, first in enumerate(manifest["group_starts"]):
            part = tiles.part(block, group)
            cursor = Cursor(part)
            for at, layout in enumerate(part["layout"].reshape(-1, 4)):
                present, missing, zero_filled, words = layout
                feature = manifest["features"][first + at]
                values, rows = sorted_column(cursor, present + missing, part["run_counts"][at])
                assert np.all(values[:present][:-1] <= values[:present][1:])
                dense = np.full(row_count, 0 if zero_filled else np.nan, np.float32)
                dense[rows] = values
                if feature["kind"] in ("category", "list"):
                    lengths = cursor.take("text_lengths", words)
                    texts = [bytes(cursor.take("text", n).astype("u1")).decode() for n in lengths]
                    dense = [None if np.isnan(code) else texts[int(code)] for code in dense]
                    if feature["kind"] == "list":  # Only their lengths are given.
                        dense = [np.nan if text is None else text.count("\x1f") for text in dense]
                elif exact:
                    dense = exact_values(cursor, part, at, feature["kind"], dense, rows[:present])
                columns[feature["name"]].extend(dense)
    return columns


def exact_values(cursor, part, column, kind, dense, rows):
    runs, unit = part["rest_layout"].reshape(-1, 2)[column] if part["rests"].size else (0, 0)
    rests = np.zeros(len(dense), np.int64)
    if runs:
        lengths = cursor.take("rest_lengths", runs) + 1
        rests[rows] = (cursor.take("rests", runs) * unit).repeat(lengths)
    scale = 10**9 if kind == "timestamp" else 1
    pairs = zip(dense.tolist(), rests.tolist(), strict=True)
    exact = [None if np.isnan(value) else round(value) * scale + rest for value, rest in pairs]
    assert [exact[row] for row in rows] == sorted(exact[row] for row in rows)
    return exact


def exact_labels(store):
    root = zarr.open(store.path, mode="r")
    targets = Grid(root, root.attrs["ooc_boost_store"]["targets"])
    labels = []
    for block in range(len(targets.index)):
        part = targets.part(block, 0)
        rests = part["label_rests"] if part["label_rests"].size else 0 * part["label"]
        labels += zip(part["label"].tolist(), rests.tolist(), strict=True)
    return labels


def cached_part(folder, key):
    root = zarr.open(folder, mode="r")
    return Grid(root, root.attrs["grid"]).part(*key)


def chunks_in(folder, name="tiles"):
    """The file, offset and size of each chunk of a store's grid or of a cache, by key and name."""
    root = zarr.open(folder, mode="r")
    description = root.attrs.get("grid") or root.attrs["ooc_boost_store"][name]
    index = Grid(root, description).index
    chunks = {"index": (Path(folder, description["index"][0], "c.0"), 0, description["index"][2])}
    for key in np.ndindex(*index.shape[:2]):
        pack, offset, _, _, *records = index[key].tolist()
        for (field, _), size in zip(description["fields"], records[1::3], strict=True):
            if size:
                file = Path(folder, description["packs"][pack][1], "c.0")
                chunks[*key, field] = file, offset, size
                offset += size + -size % 8
    return chunks


def spoil(chunk):
    """Turns a chunk's bytes round."""
    file, offset, size = chunk
    data = bytearray(file.read_bytes())
    data[offset : offset + size] = data[offset : offset + size][::-1]
    file.write_bytes(data)
