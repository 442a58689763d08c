"""Checks that XGBoost predicts what ooc-boost did, for the cases that `serving_cases.py` wrote.

It imports nothing of ooc-boost's, so that it can run beside any version of XGBoost.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.feather as feather
import xgboost

_VERSION = tuple(int(part) for part in xgboost.__version__.split(".")[:2])


def check_case(folder):
    rows = feather.read_table(folder / "rows.arrow")
    if _VERSION < (3, 1):
        # These versions take categories only from pandas. The frame keeps the full dictionaries.
        rows = rows.to_pandas()
    margin_file = folder / "base_margin.npy"
    base_margin = np.load(margin_file) if margin_file.exists() else None
    booster = xgboost.Booster(model_file=folder / "model.json")
    np.testing.assert_allclose(
        booster.inplace_predict(rows, base_margin=base_margin),
        np.load(folder / "expected.npy"),
        rtol=1e-5,
        atol=1e-7,  # For ranking scores, which may be sums that nearly cancel.
        err_msg=f"XGBoost {xgboost.__version__} misreads {folder.name}",
    )


def main():
    folders = sorted(Path(sys.argv[1]).iterdir())
    assert folders, "There are no cases to check."
    for folder in folders:
        check_case(folder)
    print(f"XGBoost {xgboost.__version__} predicts what ooc-boost does for {len(folders)} models.")


if __name__ == "__main__":
    main()
