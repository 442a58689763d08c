"""Serving with the XGBoost of this environment. `make check-serving` does the same with 2.1."""

import pytest

from tests.install.serve import check_case
from tests.install.serving_cases import CASES, write_case


@pytest.mark.parametrize("name", CASES)
def test_xgboost_predicts_what_the_model_does(name, tmp_path):
    write_case(name, tmp_path / name)
    check_case(tmp_path / name)
