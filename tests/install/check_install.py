"""Installs ooc-boost with no extras, and runs every command's help and the README's examples.

By default it builds the wheel, and installs the lowest version of each dependency that
pyproject.toml allows. An argument, such as a git URL, is installed as a user would install it,
with the newest dependencies.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.examples import ROOT, commands, examples

_PACKAGES = ["ooc_boost", "ooc_storage"]
_HAS_LEARNED = """
import pyarrow.parquet as pq
clicked = pq.read_table("today.parquet")["clicked"].to_numpy()
assert scores[clicked].mean() > scores[~clicked].mean() + 0.05
"""
# Polars gives its text as views, which older versions of pyarrow only partly support.
_READS_STRING_VIEWS = """
import ooc_boost as ob, pyarrow as pa
table = pa.table({"text": pa.array(["a", "b"], pa.string_view()), "y": [0, 1]})
assert ob.build_store(table, "views.store", label="y").feature_names == ["text"]
"""
_READS_CSV = """
import ooc_boost as ob
assert ob.build_store("exports/", "csv.store", label="clicked").rows == 200
"""
_LIST_COMMANDS = """
import typer.main
from ooc_boost.cli.main import app

def show(command, words):
    print(*words)
    for name, subcommand in getattr(command, "commands", {}).items():
        show(subcommand, [*words, name])

show(typer.main.get_command(app), ["ooc-boost"])
"""
_MODEL = "import ooc_boost; ooc_boost.load_model('model.json')"
_NEEDING_AN_EXTRA = {
    "plot": ["ooc-boost", "plot", "importance", "model.json", "-o", "importance.png"],
    "dask": ["ooc-boost", "train", "events.store", "-o", "m", "--scheduler", "127.0.0.1:1"],
    "delta": ["ooc-boost", "predict", "model.json", "delta", "-o", "p.parquet"],
    "iceberg": ["ooc-boost", "predict", "model.json", "iceberg", "-o", "p.parquet"],
    "sklearn": ["python", "-c", "import ooc_boost.sklearn"],
    "mlflow": ["python", "-c", "import ooc_boost.mlflow"],
    "onnx": ["ooc-boost", "export", "model.json", "-o", "model.onnx"],
    "shap": ["python", "-c", f"{_MODEL}.explain('today.parquet')"],
    "treelite": ["python", "-c", f"{_MODEL}.to_treelite()"],
    "xgboost": ["python", "-c", f"{_MODEL}.to_xgboost()"],
}


def lowest_versions():
    """Each dependency in pyproject.toml, pinned to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = []
    for dependency in project["dependencies"]:
        bound = re.match(r"([\w.-]+)>=([\d.]+)", dependency)
        assert bound, f"{dependency!r} must start with its name and a lower bound."
        pins.append(f"{bound[1]}=={bound[2]}")
    return pins


class Installation:
    def __init__(self, home):
        self.home = home
        self.work = home / "work"
        self.work.mkdir()
        subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
        unset = {"NUMBA_CACHE_DIR", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"}
        self.environment = {name: v for name, v in os.environ.items() if name not in unset}
        self.environment["XDG_CACHE_HOME"] = str(home / "cache")

    def run(self, program, *arguments, status=0):
        """Runs a program of the new environment, and returns the finished process."""
        command = [self.home / "venv/bin" / program, *arguments]
        if os.geteuid() == 0 and program != "pip" and shutil.which("setpriv"):
            # Otherwise root would write to read-only folders.
            command = ["setpriv", "--bounding-set=-dac_override", *command]
        done = subprocess.run(
            command, cwd=self.work, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == status, f"{program} {arguments}:\n{done.stderr}"
        return done

    def build_wheel(self):
        """From a copy of the tracked files, so that no leftover of the checkout gets in."""
        listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        for name in filter(None, listed.split("\0")):
            (self.home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.home / "source" / name)
        self.run("pip", "wheel", "--no-deps", self.home / "source")
        (wheel,) = self.work.glob("*.whl")
        return wheel

    def install_read_only(self, *arguments):
        self.run("pip", "install", "--no-compile", *arguments)
        (site,) = self.home.glob("venv/lib/python*/site-packages")
        assert not {"tests", "bench_data", "storage"} & {path.name for path in site.iterdir()}
        for package in _PACKAGES:
            assert (site / package / "py.typed").exists()
            subprocess.run(["chmod", "-R", "a-w", site / package], check=True)

    def run_every_help(self):
        listed = self.run("python", "-c", _LIST_COMMANDS).stdout.splitlines()
        assert {"ooc-boost train", "ooc-boost plot tree"} <= set(listed)
        for command in listed:
            assert f"Usage: {command} " in self.run(*command.split(), "--help").stdout

    def run_readme(self):
        self.run("python", Path(__file__).with_name("clicks.py"))
        (_, shell), (_, python) = examples("README.md")
        first, *others = (self.run("ooc-boost", *words).stderr for words in commands(shell))
        assert "Compiling" in first
        assert "Compiling" not in self.run("ooc-boost", *commands(shell)[1]).stderr
        assert "Traceback" not in "".join([first, *others])
        shutil.rmtree(self.work / "events.store")
        self.run("python", "-c", python + _HAS_LEARNED)

    def check_missing_extras(self):
        for log in ("delta/_delta_log/0.json", "iceberg/metadata/v1.metadata.json"):
            (self.work / log).parent.mkdir(parents=True)
            (self.work / log).write_text("{}")
        for extra, command in _NEEDING_AN_EXTRA.items():
            assert f"the extra {extra!r}" in self.run(*command, status=1).stderr


def main():
    with tempfile.TemporaryDirectory(prefix="ooc-boost-install-") as home:
        installation = Installation(Path(home))
        if sys.argv[1:]:
            versions = "the newest dependencies"
            installation.install_read_only(sys.argv[1])
        else:
            pins = lowest_versions()
            versions = " ".join(pins)
            # A bound is too low if users would need a compiler to install that version.
            installation.install_read_only("--only-binary=:all:", installation.build_wheel(), *pins)
        installation.run_every_help()
        installation.run_readme()
        installation.run("python", "-c", _READS_STRING_VIEWS)
        installation.run("python", "-c", _READS_CSV)
        installation.check_missing_extras()
    print(f"The README's examples run on Python {sys.version.split()[0]}, with {versions}.")


if __name__ == "__main__":
    main()
