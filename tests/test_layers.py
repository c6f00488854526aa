"""Imports point one way, from the interfaces down to the base."""

import ast
import graphlib
from importlib.util import resolve_name

from .helpers import ROOT

PACKAGE = ROOT / "fastmlp"
LAYERS = [
    "base",
    "formulas",
    "model",
    "data",
    "engines.emit",
    "engines.kernels",
    "engines.plan",
    "engines",
    "training",
    "storage",
    "mlp",
    "perceptron",
    "estimators",
    "tabular",
    "loading",
    "interop",
    "bench",
    "__main__",
]


def modules():
    """Name → path, for all but the package's own __init__, which gathers the public names."""
    paths = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    return {name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)}


def run_time_nodes(node):
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from run_time_nodes(child)


def imports():
    """Module → the package's modules that it imports, inside functions too."""
    known, graph = modules(), {}
    for name, path in known.items():
        graph[name], package = set(), ".".join(path.relative_to(ROOT).parts[:-1])
        for node in run_time_nodes(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                members = {f"{source}.{alias.name}" for alias in node.names}
                graph[name] |= members & set(known) or {source} & set(known)
            elif isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & set(known)
    return graph


def height(module):
    matches = [layer for layer in LAYERS if f"{module}.".startswith(f"fastmlp.{layer}.")]
    return LAYERS.index(max(matches, key=len))


def test_no_module_imports_a_higher_layer():
    graph = imports()
    assert "fastmlp.training.learner" in graph["fastmlp.mlp"]
    upward = [(a, b) for a, imported in graph.items() for b in imported if height(b) > height(a)]
    assert upward == []


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) == len(modules())


def test_the_top_holds_few_files():
    assert len(list(PACKAGE.glob("*.py"))) <= 10
