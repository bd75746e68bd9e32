import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
PUBLIC = {"kernelface", "kernelface.estimators", "kernelface.main", "kernelface.settings"}


def imported_modules(path):
    """Return the modules that a file imports, directly or through other test modules."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    helpers = [ROOT / f"{module.replace('.', '/')}.py" for module in modules if module.startswith("tests.")]
    return modules.union(*(imported_modules(helper) for helper in helpers if helper.exists()))


def test_this_folder_imports_only_public_modules():
    for path in Path(__file__).parent.glob("*.py"):
        assert {module for module in imported_modules(path) if module.split(".")[0] == "kernelface"} <= PUBLIC, path
