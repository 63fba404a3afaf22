"""Check that includes and imports only go down the layers, and that no files form a cycle."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each folder may use itself and those before it. See docs/architecture.md.
C_LAYERS = ["include", "base", "simd", "kernel", "solver", "predict", "linear", "structured"]
PYTHON_LAYERS = [
    "_lazy",
    "_engine",
    "_cluster",
    "_sklearn",
    "_estimators",
    "momentum",
    "fair",
    "structured",
]
PYTHON_LAYERS += ["svm", "linear", "search", "io", "_patch", "cli"]


def includes(path: Path) -> set[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    folders = path.parent, ROOT / "csrc", ROOT / "csrc/include"
    return {next(folder / name for folder in folders if (folder / name).exists()) for name in names}


def imports(path: Path) -> set[Path]:
    modules = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("svmcache"):
            modules += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
    files = (ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    return {file for file in files if file.exists()}


def faults(graph: dict[Path, set[Path]], layers: list[str]) -> list[str]:
    def layer(path: Path) -> int:
        name = path.relative_to(ROOT).parts[1].removesuffix(".py")
        return layers.index(name) if name in layers else len(layers)

    TopologicalSorter(graph).prepare()  # which raises on a cycle
    return [
        f"{path} uses {used}, of a higher layer"
        for path in graph
        for used in graph[path]
        if layer(used) > layer(path)
    ]


found = faults({path: includes(path) for path in ROOT.glob("csrc/**/*.[ch]")}, C_LAYERS)
found += faults({path: imports(path) for path in ROOT.glob("svmcache/**/*.py")}, PYTHON_LAYERS)
sys.exit("\n".join(found) or None)
