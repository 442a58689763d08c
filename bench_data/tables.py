"""Seeded tables with a binary `label`, generated a batch at a time.

Tables of one shape share their rule for the label, so another seed gives held-out rows.
"""

import argparse
import string
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ooc_storage.arrays import Array

Columns = dict[str, Any]
Generator = np.random.Generator

_BATCH_CELLS = 1 << 24


def _labelled(columns: Columns, log_odds: Array, random: Generator) -> Columns:
    return columns | {"label": (log_odds + random.logistic(size=len(log_odds)) > 0).astype(np.int8)}


def _effects(count: int) -> Array:
    return np.random.default_rng(count).normal(size=count)


def higgs(random: Generator, rows: int, width: int, offset: float = 0) -> Columns:
    """Like the HIGGS table: skewed momenta, flat angles, normal values and three-valued tags."""
    z = random.standard_normal((width, rows), np.float32)
    columns: Columns = {}
    for at, normal in enumerate(z):
        if at in (8, 12, 16, 20):
            values = ((normal > 0).astype(np.float32) + (normal > 0.5)) * np.float32(1.1)
        elif at % 4 == 2 and at < 21:
            values = np.tanh(np.float32(0.85) * normal) * np.float32(1.74)
        elif at % 4 == 1 and at < 21:
            values = normal
        else:
            values = np.exp(np.float32(0.5) * normal)
        columns[f"x{at}"] = values
    a, b, c, d, e, f = (z[at % width] for at in (0, 3, 5, 22, 25, 27))
    linear = (_effects(width) / np.sqrt(width)).astype(np.float32) @ z
    shape = 0.9 * np.exp(-2 * e**2) + 0.5 * a * b - 0.4 * np.abs(c - d) + 0.6 * np.sin(2 * f)
    return _labelled(columns, 0.7 * linear + 1.3 * shape + offset, random)


def rare(random: Generator, rows: int, width: int) -> Columns:
    """Higgs-shaped, with one positive in a hundred."""
    return higgs(random, rows, width, offset=-5.3)


# Each id column's number of values, and the strength of their effects.
_IDS = {"site": (2000, 0.6), "ad": (50_000, 0.6), "user": (10**6, 0.4), "session": (10**7, 0)}
_CATEGORIES = {"device": (12, 0.4), "country": (100, 0.4), "slot": (250, 0), "site": (2000, 0.6)}


def clicks(
    random: Generator,
    rows: int,
    width: int,
    offset: Array | float = 0,
    ids: Mapping[str, tuple[int, float]] = _IDS,
) -> Columns:
    """A click log: four text ids with long tails, and then flags and counts in turn.

    The ids have Zipf's frequencies. All but the last have effects, and about 2% of rows are clicks.
    """
    columns: Columns = {}
    log_odds = np.full(rows, -4.6) + offset
    for name, (count, strength) in ids.items():
        codes = (count ** random.random(rows)).astype(np.int64) - 1
        columns[name] = pa.array(codes).cast(pa.string())
        if strength:
            log_odds += strength * _effects(count)[codes]
    z = random.standard_normal((width - len(ids), rows), np.float32)
    for at, normal in enumerate(z):
        columns[f"x{at}"] = (
            np.floor(np.exp(1 + normal)).astype(np.int32) if at % 2 else normal > 0.5
        )
    linear = _effects(len(z)) @ z / np.sqrt(len(z))
    return _labelled(columns, log_odds + 0.6 * linear + 0.3 * z[1] * z[-1], random)


def coarse_clicks(random: Generator, rows: int, width: int) -> Columns:
    """The click log with categories in place of its ids, so that every library can split them."""
    return clicks(random, rows, width, ids=_CATEGORIES)


def dated_clicks(random: Generator, rows: int, width: int) -> Columns:
    """The click log over the first two weeks of June 2025. Clicks are likelier in the evening."""
    seconds = random.integers(14 * 86_400, size=rows)
    offset = -0.3 - 0.4 * np.sin(2 * np.pi * seconds / 86_400)
    times = np.datetime64("2025-06-01", "s") + seconds
    return {"time": times} | clicks(random, rows, width - 1, offset)


def visitors(random: Generator, rows: int, width: int) -> Columns:
    """The click log with one more id, of which 50M rows have 20M distinct values."""
    codes = random.integers(22_500_000, size=rows)
    return {"visitor": pa.array(codes).cast(pa.string())} | dated_clicks(random, rows, width - 1)


def _levels(random: Generator, rows: int, width: int) -> Array:
    """For each of twenty categorical variables, the column that each row sets."""
    levels = max(1, width // 20)
    firsts = np.arange(0, width - levels + 1, levels)[:, None]
    return firsts + (levels * random.random((len(firsts), rows)) ** 2).astype(np.int32)


def onehot(random: Generator, rows: int, width: int) -> Columns:
    """Twenty categorical variables, spread over `width` columns of explicit zeros and ones."""
    chosen = _levels(random, rows, width)
    matrix = np.zeros((width, rows), np.float32)
    matrix[chosen, np.arange(rows)] = 1
    log_odds = 0.4 * _effects(width)[chosen].sum(axis=0)
    return _labelled({f"x{at}": column for at, column in enumerate(matrix)}, log_odds, random)


def wide(random: Generator, rows: int, width: int) -> Columns:
    """Normal columns, of which every twentieth matters."""
    z = random.standard_normal((width, rows), np.float32)
    useful = z[::20]
    log_odds = 1.5 * _effects(len(useful)) @ useful / np.sqrt(len(useful)) + z[0] * z[-1]
    return _labelled({f"x{at}": column for at, column in enumerate(z)}, log_odds, random)


def mixed(random: Generator, rows: int, width: int) -> Columns:
    """Floats, counts, booleans, timestamps and text in turn, each with a tenth of nulls."""
    columns: Columns = {}
    log_odds = np.zeros(rows)
    for at in range(width):
        z = random.standard_normal(rows)
        is_null = random.random(rows) < 0.1
        effect = z
        values: Any = [
            z.astype(np.float32),
            np.floor(np.exp(z)).astype(np.int64),
            z > 0.5,
            (1.7e9 + 1e7 * z).astype("datetime64[s]"),
            None,
        ][at % 5]
        if values is None:
            count = (3, 40, 2000)[at // 5 % 3]
            codes = (count * random.random(rows) ** 3).astype(np.int32)
            names = pa.array([f"kind {code}" for code in range(count)])
            columns[f"x{at}"] = names.take(pa.array(codes, mask=is_null))
            effect = _effects(count)[codes]
        else:
            columns[f"x{at}"] = pa.array(values, mask=is_null)
        log_odds += _effects(width)[at] * np.where(is_null, 0.5, effect)
    return _labelled(columns, 1.5 * log_odds / np.sqrt(width), random)


def letters(random: Generator, rows: int, width: int) -> Columns:
    """The exception: its label is text, with 26 classes."""
    z = random.standard_normal((width, rows), np.float32)
    place = z[0] + 0.5 * z[-1] + 0.2 * random.standard_normal(rows)
    classes = pa.array(list(string.ascii_uppercase)).take(
        np.clip(5 * place + 13, 0, 25).astype(int)
    )
    return {f"x{at}": column for at, column in enumerate(z)} | {"label": classes}


def unique(random: Generator, rows: int, width: int) -> Columns:
    """Higgs-shaped, with a text column whose values are all different."""
    digits = pa.py_buffer(random.bytes(20 * rows).hex().encode())
    ids = pa.Array.from_buffers(pa.binary(40), rows, [None, digits]).cast(pa.string())
    return {"id": ids} | higgs(random, rows, width - 1)


def searches(random: Generator, rows: int, width: int) -> Columns:
    """Higgs-shaped, in queries of twenty rows, each with an id and a day."""
    ids = random.integers(2**62, size=rows // 20 + 1).repeat(20)[:rows]
    return {"query": ids, "day": ids % 100} | higgs(random, rows, width - 2)


def lifetimes(random: Generator, rows: int, width: int) -> Columns:
    """Higgs-shaped, with the bounds of a time in `label` and `upper`. A third have yet to end."""
    columns = higgs(random, rows, width - 1)
    times = random.lognormal(columns["label"], 1)
    return columns | {"label": times, "upper": np.where(random.random(rows) < 1 / 3, np.inf, times)}


SHAPES: dict[str, tuple[Callable[[Generator, int, int], Columns], int]] = {
    "higgs": (higgs, 28),
    "lifetimes": (lifetimes, 28),
    "rare": (rare, 28),
    "clicks": (clicks, 24),
    "coarse-clicks": (coarse_clicks, 24),
    "dated-clicks": (dated_clicks, 13),
    "visitors": (visitors, 14),
    "onehot": (onehot, 1000),
    "wide": (wide, 1000),
    "mixed": (mixed, 20),
    "letters": (letters, 28),
    "unique": (unique, 28),
    "searches": (searches, 28),
}


def sparse_table(shape: str, rows: int, width: int, seed: int = 0) -> tuple[Any, Array]:
    """A CSR matrix with twenty entries a row, and its labels.

    The shape is `onehot`, or `terms`: real values in columns of Zipf's frequencies, as in text.
    """
    from scipy import sparse

    random = np.random.default_rng(seed)
    if shape == "onehot":
        chosen = _levels(random, rows, width).T
        values = np.ones(chosen.shape, np.float32)
    else:
        ranks = 10 * (width / 10 + 1) ** random.random((rows, 20)) - 10
        chosen = np.random.default_rng(width).permutation(width)[ranks.astype(int)]
        values = random.lognormal(0, 0.5, chosen.shape).astype(np.float32)
    labels = _labelled({}, 0.4 * (_effects(width)[chosen] * values).sum(axis=1), random)["label"]
    bounds = np.arange(rows + 1, dtype=np.int32) * chosen.shape[1]
    matrix = sparse.csr_matrix((values.ravel(), chosen.ravel(), bounds), (rows, width))
    matrix.sum_duplicates()
    return matrix, labels


def write_sparse_table(path: Path, shape: str, rows: int, width: int, seed: int = 0) -> Path:
    """SciPy's file, with the labels in a `.npy` file beside it."""
    from scipy import sparse

    matrix, labels = sparse_table(shape, rows, width, seed)
    sparse.save_npz(path, matrix, compressed=False)
    np.save(path.with_suffix(".npy"), labels)
    return path


def batches(shape: str, rows: int, width: int = 0, seed: int = 0) -> Iterator[pa.RecordBatch]:
    generate, usual_width = SHAPES[shape]
    size = min(1 << 19, max(1, _BATCH_CELLS // (width or usual_width)))
    for number, start in enumerate(range(0, rows, size)):
        random = np.random.default_rng([seed, number])
        yield pa.record_batch(generate(random, min(size, rows - start), width or usual_width))


def write_table(
    path: Path, shape: str, rows: int, width: int = 0, seed: int = 0, group_rows: int = 1 << 20
) -> Path:
    """With pyarrow's default encodings and, unless told otherwise, its size of row group."""
    first = next(batches(shape, 1, width))
    held = first.schema.empty_table()
    with pq.ParquetWriter(path, first.schema) as writer:
        for batch in batches(shape, rows, width, seed):
            held = pa.concat_tables([held, pa.table(batch)])
            while len(held) >= group_rows:
                writer.write_table(held[:group_rows], group_rows)
                held = held[group_rows:]
        if len(held):
            writer.write_table(held, group_rows)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("rows", type=int)
    parser.add_argument("path", type=Path)
    parser.add_argument("--width", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--group-rows", type=int, default=1 << 20)
    write_table(**vars(parser.parse_args()))
