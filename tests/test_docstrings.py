"""`help()` on each public name describes every parameter, and gives an example that runs."""

import contextlib
import doctest
import inspect
import re
import shutil

import matplotlib.pyplot as plt
import pytest

import ooc_boost as ob
import ooc_boost.mlflow as flavour
from ooc_boost.sklearn import OOCBoostClassifier, OOCBoostRanker, OOCBoostRegressor
from tests.install.clicks import write_clicks

# Users do not call these constructors, or they have no parameters of their own.
CLASSES_WITHOUT_PARAMETERS = {"Model", "OocBoostError", "Store", "TrainingCallback"}
# Their examples write the store and the model that the other examples read.
FIRST_STEPS = ["build_store", "train"]


def is_our_member(member):
    """Whether it is a method or a property, and not one that comes from scikit-learn."""
    function = member.fget if isinstance(member, property) else member
    return inspect.isfunction(function) and function.__module__.startswith("ooc_")


def public_names():
    """A method that the estimators inherit is listed once."""
    found = {name: getattr(ob, name) for name in ob.__all__}
    found |= {
        kind.__name__: kind for kind in (OOCBoostClassifier, OOCBoostRanker, OOCBoostRegressor)
    }
    found |= {f"mlflow.{name}": getattr(flavour, name) for name in flavour.__all__}
    for kind in list(filter(inspect.isclass, found.values())):
        for name, member in inspect.getmembers_static(kind, is_our_member):
            if not name.startswith("_") and member not in found.values():
                found[f"{kind.__name__}.{name}"] = member
    return found


PUBLIC = public_names()
CALLABLES = [name for name, member in PUBLIC.items() if callable(member)]


def own_docstring(name):
    """Unlike `inspect.getdoc`, this does not fall back on a base class."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


def section(name, title):
    _, *parts = re.split(r"^(\w+)\n-+\n", own_docstring(name), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True)).get(title, "")


def run_examples(name):
    test = doctest.DocTestParser().get_doctest(own_docstring(name), {}, name, None, None)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    plt.close("all")
    assert not result.failed, "".join(report)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    with contextlib.chdir(folder):
        write_clicks()
        for name in FIRST_STEPS:
            run_examples(name)
    return folder


def test_methods_and_properties_are_found():
    expected = {"Store.filter", "Model.predict", "Model.classes", "OOCBoostClassifier.fit"}
    assert expected <= PUBLIC.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_it_starts_with_a_sentence(name):
    assert own_docstring(name).partition("\n")[0].endswith(".")


@pytest.mark.parametrize("name", [n for n in CALLABLES if n not in CLASSES_WITHOUT_PARAMETERS])
def test_every_parameter_is_described_in_order(name):
    entries = re.findall(r"^(\w[\w, ]*) : .+\n {4}\S", section(name, "Parameters"), re.MULTILINE)
    described = [parameter for entry in entries for parameter in entry.split(", ")]
    assert described == [p for p in inspect.signature(PUBLIC[name]).parameters if p != "self"]


@pytest.mark.parametrize("name", CALLABLES)
def test_there_is_an_example(name):
    assert ">>> " in section(name, "Examples")


@pytest.mark.parametrize("name", [name for name in CALLABLES if name not in FIRST_STEPS])
@pytest.mark.usefixtures("mlflow_folder")
def test_the_example_prints_what_it_shows(name, example_files, tmp_path, monkeypatch):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    run_examples(name)
