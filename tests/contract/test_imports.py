"""No module imports itself through others, even inside a function or under TYPE_CHECKING.

import-linter holds the order of the top-level packages. The server's features may use each other's modules, so
cycles are checked here, module by module.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest


def import_graph(root):
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        package = ".".join(path.parent.relative_to(root.parent).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{source}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else source for name in names}
    return graph


def test_the_source_has_no_import_cycle():
    graph = import_graph(Path(__file__).parents[2] / "app")
    assert "app.store.roster" in graph["app.store.snapshot"]
    TopologicalSorter(graph).prepare()


def test_a_cycle_through_a_function_is_found(tmp_path):
    (root := tmp_path / "app").mkdir()
    (root / "first.py").write_text("from .second import load")
    (root / "second.py").write_text("def load():\n    from . import first")
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(root)).prepare()
