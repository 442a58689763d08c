import numpy as np
import pandas as pd
import pytest

import ooc_boost as ob


def raw_rows(rows, seed, days):
    """Text, ids, timestamps and large numbers, all with missing values."""
    random = np.random.default_rng(seed)

    def with_nulls(values):
        return pd.Series(values).mask(random.random(rows) < 0.07)

    seconds = 1_740_000_000 + random.random(rows) * days * 86_400
    city, site, shop, plan = (random.integers(0, most + seed, rows) for most in (40, 300, 200, 5))
    price = random.lognormal(size=rows)
    serial = 10**12 + random.integers(0, 5000, rows)
    hours = seconds % 86_400 / 3600
    signal = np.sin(city) + np.cos(site) + np.sin(3 * shop) + plan % 2 + np.sin(hours / 4)
    signal += np.log(price) + (serial % 10**12 > 2000) + (seconds // 86_400 % 7 < 2)
    times = pd.to_datetime(seconds, unit="s", utc=True).as_unit("ms")
    return pd.DataFrame(
        {
            "price": with_nulls(price),
            "items": random.integers(1, 6, rows),
            "city": with_nulls([f"Å{number}" for number in city]),
            "site": with_nulls([f"s{number}" for number in site]),
            "shop": with_nulls(pd.array(shop * 10**15, "Int64")),
            "plan": with_nulls(pd.array(plan, "Int64")),
            "serial": with_nulls(serial),
            "at": with_nulls(times.tz_convert("Europe/Oslo")),
            "y": signal + random.normal(size=rows),
        }
    )


@pytest.fixture(scope="session")
def train_raw():
    def train(params, rounds=12, label="y", **options):
        encodings = {"site": "rates", "shop": "rates", "city": "native", "plan": "native"}
        params = {"category_encoding": encodings, "max_depth": 5} | params
        frame = raw_rows(6000, seed=0, days=60)
        frame = frame.assign(kind=np.digitize(frame.y, [1, 2]) * 10, count=frame.y.abs().round())
        features = list(frame.columns[:8])
        options |= {"features": features, "categorical": ["shop", "plan"], "label": label}
        return ob.train(params, frame, rounds, **options)

    return train


@pytest.fixture(scope="session")
def raw_model(train_raw):
    model = train_raw({"objective": "binary:logistic"}, 30, label="y>1")
    encoders = {column["name"]: column.get("encoder") for column in model.info()["features"]}
    assert set(encoders.values()) == {None, "rates", "offset", "calendar"}
    assert model.get_score().keys() == encoders.keys()
    return model


@pytest.fixture(scope="session")
def new_rows():
    """With unseen categories, and times beyond those of training and across clock changes."""
    rows = raw_rows(3000, seed=3, days=300).drop(columns="y")
    rows.loc[:1, "price"] = np.inf, -np.inf
    return rows
