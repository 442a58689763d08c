"""The cache of compiled kernels. Importing a small package afresh stands for a new process."""

import errno
import importlib
import os
import sys
import tempfile
from pathlib import Path

import pytest
from numba.core import config

FILES = {
    "__init__.py": "",
    "shapes.py": """
from typing import NamedTuple
from ooc_storage.runtime.jit import kernel

SCALE = 10
OFFSET = 100

class Pair(NamedTuple):
    first: int
    second: int

@kernel
def negated(x):
    return -x
""",
    "kernels.py": """
from ooc_storage.runtime.jit import kernel
from . import shapes
from .shapes import SCALE, negated

@kernel
def score(pair):
    return negated(pair.first) * SCALE + shapes.OFFSET

@kernel
def double(x):
    return x + x
""",
}


class Package:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "__pycache__"
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)

    def forget(self):
        for name in [name for name in sys.modules if name.startswith(self.folder.name)]:
            del sys.modules[name]

    def load(self):
        self.forget()
        return importlib.import_module(f"{self.folder.name}.kernels")

    def edit(self, name, old, new):
        (self.folder / name).write_text(FILES[name].replace(old, new))

    def double(self, x):
        """The kernel's result, and whether it had to be compiled."""
        kernel = self.load().double
        return kernel(x), bool(kernel.stats.cache_misses)


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    # Compiling reloads numba's settings from the environment.
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    config.reload_config()
    package = Package(tmp_path / "small_kernels")
    yield package
    package.forget()
    monkeypatch.undo()
    config.reload_config()


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "garbage": lambda content: b"garbage" * 99,
    "altered": lambda content: content.replace(b"double", b"doublE").replace(b"1", b"2"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(suffix, damage, package):
    package.double(1)
    (file,) = package.cache.glob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert package.double(2) == (4, True)
    assert package.double(3) == (6, False)


def test_the_code_of_another_signature_is_not_run(package):
    """Two processes that compile at the same time can both write the first data file."""
    package.double(1)
    package.double(0.5)
    for_integers, for_floats = sorted(package.cache.glob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert package.double(0.25) == (0.5, True)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_failed_write_is_no_error_and_leaves_no_old_code_in_use(suffix, package, monkeypatch):
    def replace(origin, target, replace=os.replace):
        if target.endswith(suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(origin, target)

    package.double(1)
    package.edit("kernels.py", "x + x", "x + x + x")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        assert package.double(1) == (3, True)
    assert package.double(1) == (3, True)


@pytest.mark.parametrize("has_a_writable_folder", [True, False])
def test_a_read_only_cache_is_used(has_a_writable_folder, package, monkeypatch):
    # Permissions would not stop root, whom the tests may run as.
    def temporary_file(dir, create=tempfile.TemporaryFile):
        if Path(dir) == package.cache or not has_a_writable_folder:
            raise OSError(errno.EROFS, "Read-only file system")
        return create(dir=dir)

    package.double(1)
    before = sorted(package.cache.iterdir())
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    assert package.double(2) == (4, False)
    assert package.double(0.5) == (1, True)
    assert package.double(0.5) == (1, not has_a_writable_folder)
    assert sorted(package.cache.iterdir()) == before


def test_numba_cache_dir_moves_the_cache(package, tmp_path, monkeypatch):
    package.double(1)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "moved"))
    config.reload_config()
    assert package.double(1) == (2, True)
    assert len(list(tmp_path.glob("moved/*/*.nbc"))) == 1


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("SCALE = 10", "SCALE = 20", 80),
        ("OFFSET = 100", "OFFSET = 200", 190),
        ("return -x", "return -3 * x", 70),
        ("first: int\n    second: int", "second: int\n    first: int", 90),
    ],
    ids=["constant", "module attribute", "function", "named tuple"],
)
def test_a_change_in_another_file_is_noticed(old, new, expected, package):
    def score():
        kernels = package.load()
        return kernels.score(kernels.shapes.Pair(first=1, second=2))

    assert score() == 90
    package.edit("shapes.py", old, new)
    assert score() == expected
