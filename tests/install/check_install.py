"""Installs ooc-boost as a user would, with no extras, and runs the README's examples.

By default it builds the wheel. An argument, such as a git URL, is installed in its place.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.examples import ROOT, commands, examples

_PACKAGES = ["ooc_boost", "ooc_storage"]
_HAS_LEARNED = """
import pyarrow.parquet as pq
clicked = pq.read_table("today.parquet")["clicked"].to_numpy()
assert scores[clicked].mean() > scores[~clicked].mean() + 0.05
"""
_NEEDING_AN_EXTRA = {
    "plot": ["ooc-boost", "plot", "importance", "model.json", "-o", "importance.png"],
    "dask": ["ooc-boost", "train", "events.store", "-o", "m", "--scheduler", "127.0.0.1:1"],
    "sklearn": ["python", "-c", "import ooc_boost.sklearn"],
}


class Installation:
    def __init__(self, home):
        self.home, self.work = home, home / "work"
        self.work.mkdir()
        subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
        unset = {"NUMBA_CACHE_DIR", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"}
        self.environment = {name: v for name, v in os.environ.items() if name not in unset}
        self.environment["XDG_CACHE_HOME"] = str(home / "cache")

    def run(self, program, *arguments, status=0):
        """Returns what the program said on standard error."""
        command = [self.home / "venv/bin" / program, *arguments]
        if os.geteuid() == 0 and program != "pip" and shutil.which("setpriv"):
            # Otherwise root would write to read-only folders.
            command = ["setpriv", "--bounding-set=-dac_override", *command]
        done = subprocess.run(
            command, cwd=self.work, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == status, f"{program} {arguments}:\n{done.stderr}"
        return done.stderr

    def build_wheel(self):
        """From a copy of the tracked files, so that no leftover of the checkout gets in."""
        listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
        for name in filter(None, listed.split("\0")):
            (self.home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.home / "source" / name)
        self.run("pip", "wheel", "--no-deps", self.home / "source")
        (wheel,) = self.work.glob("*.whl")
        return wheel

    def install_read_only(self, requirement):
        self.run("pip", "install", "--no-compile", requirement)
        (site,) = self.home.glob("venv/lib/python*/site-packages")
        assert not {"tests", "bench_data", "storage"} & {path.name for path in site.iterdir()}
        for package in _PACKAGES:
            assert (site / package / "py.typed").exists()
            subprocess.run(["chmod", "-R", "a-w", site / package], check=True)

    def run_readme(self):
        self.run("python", Path(__file__).with_name("clicks.py"))
        (_, shell), (_, python) = examples("README.md")
        first, *others = (self.run("ooc-boost", *arguments) for arguments in commands(shell))
        assert "Compiling" in first
        assert "Compiling" not in self.run("ooc-boost", *commands(shell)[1])
        assert "Traceback" not in "".join([first, *others])
        shutil.rmtree(self.work / "events.store")
        self.run("python", "-c", python + _HAS_LEARNED)

    def check_missing_extras(self):
        for extra, command in _NEEDING_AN_EXTRA.items():
            assert f"the extra {extra!r}" in self.run(*command, status=1)


def main():
    with tempfile.TemporaryDirectory(prefix="ooc-boost-install-") as home:
        installation = Installation(Path(home))
        installation.install_read_only(sys.argv[1] if sys.argv[1:] else installation.build_wheel())
        installation.run_readme()
        installation.check_missing_extras()
    print(f"Installed on Python {sys.version.split()[0]}, it runs the README's examples.")


if __name__ == "__main__":
    main()
