"""Timestamps give the time of day and the weekday, and a time that does not mislead."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import ooc_boost as ob

START = pd.Timestamp("2025-02-20")


def times(rows=6000, days=60, seed=0):
    seconds = np.sort(np.random.default_rng(seed).integers(days * 86_400, size=rows))
    return pd.Series(START + pd.to_timedelta(seconds, "s"))


def days_of(moments):
    return ((moments - START) / pd.Timedelta(days=1)).to_numpy()


def noise(rows=6000):
    return np.random.default_rng(1).normal(size=rows)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Asia/Kolkata", "-03:30"])
def test_the_clock_is_that_of_the_columns_zone(zone, store_of):
    moments = times() if zone is None else times().dt.tz_localize("UTC").dt.tz_convert(zone)
    frame = pd.DataFrame({"t": moments.mask(np.arange(6000) == 5), "y": noise()})
    store = store_of(frame)
    model = ob.train({}, store, 1)
    clock = frame["t"].dt
    elsewhere = frame if zone is None else frame.assign(t=clock.tz_convert("Asia/Tokyo"))
    for data in (store, elsewhere):
        rows = model.transform(data)
        assert rows.column_names == ["t:time", "t:time_of_day", "t:weekday"]
        hours = clock.hour + clock.minute / 60 + clock.second / 3600
        np.testing.assert_allclose(rows["t:time_of_day"], hours, atol=1e-5)
        np.testing.assert_array_equal(rows["t:weekday"], clock.day_of_week)


def test_times_that_lose_their_zone_are_refused(store_of):
    frame = pd.DataFrame({"t": times().dt.tz_localize("Asia/Tokyo"), "y": noise()})
    model = ob.train({}, store_of(frame), 1)
    naive = frame.assign(t=times())
    for data in (naive, store_of(naive)):
        with pytest.raises(ob.OocBoostError, match="Asia/Tokyo in training, but no zone"):
            model.predict(data)


def test_a_csv_file_with_offsets_has_the_same_times(store_of, tmp_path):
    frame = pd.DataFrame({"t": times().dt.tz_localize("Asia/Tokyo"), "y": times().dt.hour})
    model = ob.train({}, store_of(frame), 3)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.testing.assert_array_equal(model.predict(tmp_path / "rows.csv"), model.predict(frame))


@pytest.mark.parametrize(
    ("moments", "parts"),
    [
        (times().dt.date, ["time", "weekday"]),
        (times(days=3), ["time", "time_of_day"]),
        (times(days=0.5), ["time", "is_null"]),
    ],
)
def test_only_cycles_that_training_covers_are_features(moments, parts, store_of):
    frame = pd.DataFrame({"t": moments, "y": noise()})
    rows = ob.train({}, store_of(frame), 1).transform(frame)
    assert rows.column_names == [f"t:{part}" for part in parts]


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("has_nulls", [False, True])
def test_the_future_is_not_like_the_last_day(method, has_nulls, store_of, saved):
    def cycles(moments):
        return 2.0 * (moments.dt.hour >= 18) + (moments.dt.day_of_week == 6)

    moments = times()
    storms = 5 * np.isin(days_of(moments).astype(int), [11, 37, 59])
    frame = pd.DataFrame({"t": moments, "y": cycles(moments) + storms + 0.1 * noise()})
    if has_nulls:
        frame.loc[::20, ["t", "y"]] = pd.NaT, -9
    model = ob.train({"tree_method": method}, store_of(frame), 30)
    future = pd.DataFrame({"t": moments[:2000] + pd.Timedelta(days=70)})
    assert np.abs(model.predict(future) - cycles(future["t"])).mean() < 0.3
    assert np.abs(model.predict(frame) - frame["y"]).mean() < 0.2
    served = xgb.Booster(model_file=saved(model)).inplace_predict(model.transform(future))
    np.testing.assert_allclose(served, model.predict(future), atol=1e-5)


@pytest.mark.parametrize(("days", "on_saturdays"), [(0.5, 0), (3, 0), (20, 0), (100, 20), (900, 0)])
def test_a_trend_holds_its_latest_level(days, on_saturdays, store_of):
    def weekly(moments):
        return on_saturdays * (moments.dt.day_of_week == 5)

    moments = times(days=days)
    y = 10 * days_of(moments) / days + weekly(moments) + noise()
    model = ob.train({}, store_of(pd.DataFrame({"t": moments, "y": y})), 30)
    future = pd.DataFrame({"t": times(100, days=7) + pd.Timedelta(days=1000)})
    assert np.abs(model.predict(future) - weekly(future["t"]) - 10).mean() < 0.8


@pytest.mark.parametrize(
    ("days", "level"),
    [(100, lambda day: 5.0 * (day > 97)), (3650, lambda day: 3 * np.cos(day / 365 * 2 * np.pi))],
    ids=["late shift", "seasons"],
)
def test_a_level_that_lasts_holds_in_the_next_days(days, level, store_of):
    moments = times(days=days)
    frame = pd.DataFrame({"t": moments, "y": level(days_of(moments)) + 0.3 * noise()})
    model = ob.train({}, store_of(frame), 50)
    future = pd.DataFrame({"t": times(100, days=7) + pd.Timedelta(days=days)})
    assert np.abs(model.predict(future) - level(days_of(future["t"]))).mean() < 0.5


def test_time_encoding_overrides_the_test_for_a_trend(store_of):
    store = store_of(pd.DataFrame({"t": times(), "y": noise()}))
    found = {
        way: ob.train({"time_encoding": way}, store, 1).info()["features"][0].get("future")
        for way in ("auto", "latest", "native")
    }
    assert found == {"auto": "typical", "latest": "latest", "native": None}


def test_a_monotone_time_never_falls(store_of):
    moments = times()
    y = np.sin(days_of(moments)) + moments.dt.hour / 10 + days_of(moments) / 100
    store = store_of(pd.DataFrame({"t": moments, "y": y}))
    model = ob.train({"monotone_constraints": {"t": 1}}, store, 10)
    steps = np.diff(model.predict(pd.DataFrame({"t": times(days=90)})))
    assert steps.min() == 0 < steps.max()


def test_continuing_on_later_days_leaves_the_old_trees_as_they_were(store_of):
    frame = pd.DataFrame({"t": times(), "y": noise() + times().dt.hour})
    first = ob.train({}, store_of(frame[:4000]), 5)
    continued = ob.train({}, store_of(frame[4000:]), 5, init_model=first)
    np.testing.assert_array_equal(
        continued.predict(frame, iteration_range=(0, 5)), first.predict(frame)
    )


def test_a_continued_model_learns_a_shift_in_its_new_days(store_of):
    frame = pd.DataFrame({"t": times(), "y": 0.3 * noise() + 5 * (days_of(times()) > 45)})
    first = ob.train({}, store_of(frame[:3500]), 10)
    continued = ob.train({}, store_of(frame[:5500]), 20, init_model=first)
    assert np.abs(continued.predict(frame[5500:]) - 5).mean() < 0.3
