"""No tree breaks a constraint, and `exact` makes of them what XGBoost does."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb

import ooc_boost as ob
from tests.support import awkward_matrix, labels_for, nested, trees_in

SEARCHES = [
    {"tree_method": "hist"},
    {"tree_method": "approx"},
    {"tree_method": "approx", "proposal": "local", "sketch_eps": 0.1},
    {"tree_method": "exact"},
]
OBJECTIVES = [
    "reg:squarederror",
    "binary:logistic",
    "multi:softprob",
    "reg:absoluteerror",
    "count:poisson",
]
EXTRAS = [
    {},
    {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0},
    {"subsample": 0.4, "colsample_bylevel": 0.5},
    {"alpha": 2, "gamma": 1, "max_delta_step": 0.3, "colsample_bynode": 0.5},
    {"lambda": 0, "min_child_weight": 0.01, "colsample_bytree": 0.8},
    {"sampling_method": "goss", "eta": 0.6},
]


def paths(node, above=frozenset()):
    if not isinstance(node, tuple):
        return [above]
    return [path for child in node[4:] for path in paths(child, above | {node[0]})]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("search", SEARCHES)
def test_no_constraint_is_broken(search, seed, store_of, saved):
    random, objective = np.random.default_rng(seed), OBJECTIVES[seed % len(OBJECTIVES)]
    matrix, signal = awkward_matrix(random, 1500)
    columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    columns["kind"] = random.integers(0, 6, len(matrix)).astype(str)
    labels = labels_for(objective, signal + 3 * np.sin(3 * matrix[:, 0]) + (columns["kind"] < "3"))
    ways = {f"x{at}": int(random.choice([-1, 1])) for at in (0, *random.choice(6, 3))}
    sets = [random.choice(7, 3, replace=False).tolist() for _ in range(3)] * (seed % 3 > 0)
    params = {"objective": objective, "monotone_constraints": ways, "max_depth": 5}
    params["interaction_constraints"] = [[[*columns][at] for at in some] for some in sets]
    model = ob.train(params | search | EXTRAS[seed], store_of(columns | {"y": labels}), 6)

    found = {path for tree in trees_in(saved(model)) for path in paths(nested(tree))}
    assert max(map(len, found)) > 1
    assert not sets or all(len(p) < 2 or any(p <= set(some) for some in sets) for p in found)
    for name, way in ways.items():
        grid = np.sort(
            [-np.inf, *random.choice(columns[name][~np.isnan(columns[name])], 60), np.inf]
        )
        rows = {key: column[:80].repeat(len(grid)) for key, column in columns.items()}
        margins = model.predict(pa.table(rows | {name: np.tile(grid, 80)}), output_margin=True)
        assert (way * np.diff(margins.reshape(80, len(grid), -1), axis=1) >= 0).all()


@pytest.mark.parametrize(
    "constraints",
    [{"monotone_constraints": "(1,1,0,-1,0,1)"}, {"interaction_constraints": "[[0,1],[1,2,3]]"}],
)
def test_exact_gives_xgboosts_constrained_model(constraints, store_of):
    matrix, signal = awkward_matrix(np.random.default_rng(0), 4000)
    params, data = (
        {"tree_method": "exact", "max_depth": 4, **constraints},
        xgb.DMatrix(matrix, signal),
    )
    ours = ob.train(params, store_of(matrix, label=signal), 5).predict(matrix)
    assert np.isclose(ours, xgb.train(params, data, 5).predict(data), atol=1e-3).mean() > 0.98


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotone_constraints": {"prize": 1}}, "Did you mean 'price'"),
        ({"monotone_constraints": {"kind": 1}}, "categories have no order"),
        ({"monotone_constraints": (1, 0, 0)}, "has 2, which is no feature"),
        ({"monotone_constraints": {"price": 2}}, "from -1 to 1"),
        ({"monotone_constraints": "price:1"}, "must be such as"),
        ({"interaction_constraints": ["price", "kind"]}, "must be such as"),
        ({"interaction_constraints": [["price", "size"]]}, "'size', which is no feature"),
    ],
)
def test_a_wrong_constraint_is_named(params, message, store_of):
    with pytest.raises(ob.OocBoostError, match=message):
        ob.train(params, store_of({"price": [1], "kind": ["a"], "y": [2]}))
