"""Kept columns lose nothing, so a condition picks the rows that Python would."""

import operator
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import ooc_boost as ob

OPERATORS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
NOW = 1_750_000_000 * 10**9
# Three rising values, and the middle one as a user would give it.
CASES = [
    (pa.array([2**62, 2**62 + 1, 2**62 + 2]), [2**62 + 1, str(2**62 + 1)]),
    (pa.array([-(2**63), 1 - 2**63, 0]), [1 - 2**63]),
    (pa.array([2**64 - 3, 2**64 - 2, 2**64 - 1], pa.uint64()), [2**64 - 2]),
    (pa.array([-np.inf, 0.1, 0.1 + 1e-16]), [0.1, "1e-1"]),
    (pa.array([0, 0.1, np.inf], pa.float32()), [np.float32(0.1), 0.1]),
    (pa.array([*map(Decimal, ("0.10", "19.99", "20"))]), [19.99, Decimal("19.99")]),
    (pa.array([Decimal(10**17 + k) for k in range(3)], pa.decimal128(38)), [10**17 + 1]),
    (pa.array([1, 2, 3]).dictionary_encode(), [2.0, "2"]),
    (pa.array(["B", "a<b", "é"]), ["a<b"]),
    (
        pa.array([date(1969, 1, 1), date(2025, 6, 24), date(9999, 1, 1)]),
        [date(2025, 6, 24), "2025-06-24"],
    ),
    (
        pa.array([NOW, NOW + 1, NOW + 2], pa.timestamp("ns", "Asia/Tokyo")),
        [np.datetime64(NOW + 1, "ns"), "2025-06-15T17:06:40.000000001+02:00"],
    ),
    (pa.array([-1501, -1500, 0], pa.timestamp("ms")), [datetime.fromtimestamp(-1.5, UTC)]),
]


@pytest.mark.parametrize(("values", "spellings"), CASES)
def test_a_condition_is_exact_and_no_null_meets_it(values, spellings, store_of, parquet_of):
    table = pa.table({"k": values.take([0, None, 1, 2]), "x": [0, 9, 1, 2], "y": [0, 9, 1, 2]})
    store = store_of(parquet_of(table[:3]), keep=["k"])
    store = ob.build_store(table[3:], store.path, label="y", append=True)
    model = ob.train({}, store, 0)
    assert store.feature_names == ["x"]
    for sign, name in OPERATORS.items():
        expected = [place for place in range(3) if getattr(operator, name)(place, 1)]
        for condition in (
            *(("k", sign, value) for value in spellings),
            f"k {sign} '{spellings[-1]}'",
        ):
            assert model.transform(store.filter([condition]))["x"].to_pylist() == expected


def test_ranges_decide_whole_blocks_rightly(store_of, tune):
    tune(block_size=1024)
    rows = np.arange(3125)
    day, is_null = rows // 470, (rows % 20 == 0) & (rows > 2200)
    columns = {"day": pa.array(day, mask=is_null), "name": day.astype(str), "flag": day > 3}
    store = store_of(columns | {"x": rows, "y": rows}, keep=list(columns))
    for sign, name in OPERATORS.items():
        met = getattr(operator, name)(day, 2)
        assert store.filter(("day", sign, 2)).rows == (met & ~is_null).sum()
        assert store.filter(f"name{sign}'2'").rows == met.sum()
    assert store.filter("flag==true").filter(["name<'6'", "day>-1"]).rows == 940 - 30


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x<1", "does not keep 'x'.*--keep"),
        ("dya<1", "Did you mean 'day'"),
        ("day=1", "COL OP VALUE"),
        ("t>=a and t<b", "one by one"),
        ("t != 'a' and 'b'", "one by one"),
        ("t!='a", "has <, >, = or a quote"),
        ("t!=", "quote a value that is empty"),
        ("t<>a", "COL OP VALUE"),
        (("day", "in", [1]), "A condition is"),
        ("day<soon", "needs a date or time"),
        (("day", "<", 20250624), "needs a date or time"),
        ("n<nan", "needs a number"),
        (("t", "==", 1), "needs text"),
        ("n>1", "No row of the store"),
    ],
)
def test_a_wrong_condition_is_named(condition, message, store_of):
    columns = {"day": [date(2025, 1, 1)], "t": ["a"], "n": [1]}
    with pytest.raises(ob.OocBoostError, match=message):
        store_of(columns | {"x": [1], "y": [1]}, keep=list(columns)).filter(condition)


def test_a_bare_number_is_not_compared_with_padded_partitions(folder_of, store_of, cli, tmp_path):
    folder = folder_of({f"month={m:02}/0.parquet": {"x": [m], "y": [m / 2]} for m in range(1, 13)})
    store, model = store_of(folder, keep=["month"]), tmp_path / "m.json"
    assert store.filter("month<'09'").rows == 8
    assert cli("train", store.path, "-o", model, "--rounds", 1).status == 0
    for condition in ("month<9", "month!=9", "month==09"):
        with pytest.raises(ob.OocBoostError, match="'month' is text"):
            store.filter(condition)
        assert "'month' is text" in cli("evaluate", model, folder, "--where", condition).err


def test_empty_text_and_quotes_can_be_quoted(store_of):
    store = store_of({"t": ["", "it's", "it's"], "x": [1, 2, 3], "y": [1, 2, 3]}, keep=["t"])
    assert [store.filter(condition).rows for condition in ("t==''", 't=="it\'s"')] == [1, 2]
