"""Imports run one way. The order is that of docs/architecture.md."""

import ast
from importlib.util import resolve_name

import pytest

from tests.examples import ROOT

LAYERS = {
    "ooc_boost": "params kernels data learning store model search training "
    "api plotting sklearn cli",
    "storage/ooc_storage": "format sources cluster building",
}


def imports(path, package):
    """Those that run, inside functions too."""
    tree = ast.parse(path.read_text())
    tree.body = [s for s in tree.body if not ast.unparse(s).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("folder", LAYERS)
def test_no_layer_imports_a_later_one(folder):
    root, order = ROOT / folder, LAYERS[folder].split()
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        later = order[order.index(parts[1]) + 1 :] if parts[1] in order else []
        for package, layer, *_ in imports(path, ".".join(parts[:-1])):
            assert package != root.name or layer not in later, f"{path} imports {layer}"
            assert package != "ooc_boost" or root.name == "ooc_boost", f"{path} knows of trees"
