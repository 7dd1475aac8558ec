"""Fails if an include in agent/ points up or sideways, or if rayenv's Python has an import cycle.

Usage: python scripts/check_floors.py [CHECKOUT]
"""

import ast
import graphlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def check_includes(agent: Path) -> Iterator[str]:
    lines = (agent / "floors.txt").read_text().splitlines()
    floors = [line.split() for line in lines if not line.startswith("#")]
    depth = {folder: number for number, folders in enumerate(floors) for folder in folders}
    for file in sorted([*agent.rglob("*.h"), *agent.rglob("*.cc")]):
        own = file.relative_to(agent).parts[0]
        if own not in depth:
            yield f"{file}: its folder is not listed in {agent}/floors.txt"
            continue
        for path in re.findall(r'#\s*include ["<](agent/.*|\.\./.*)[">]', file.read_text()):
            other = path.split("/")[1]
            if other != own and depth.get(other, -1) <= depth[own]:
                yield f"{file}: includes {path}, which is not on a floor below {own}"


def imported_names(file: Path, package: str) -> Iterator[str]:
    """For `from a import b`, yields "a.b", whether b is a module or an attribute."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def check_imports(root: Path) -> Iterator[str]:
    """Looks for a cycle among modules, and for a cycle among the packages below rayenv."""
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for file in root.rglob("*.py")
    }
    edges = {
        (module, name if name in files else name.rpartition(".")[0])
        for module, file in files.items()
        for name in imported_names(file, ".".join(file.relative_to(root).parent.parts))
    }
    for name_parts in (None, 2):
        graph: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for edge in sorted(edges):
            importer, imported = (".".join(name.split(".")[:name_parts]) for name in edge)
            if importer != imported:
                graph.add(imported, importer)
        try:
            graph.prepare()
        except graphlib.CycleError as error:
            yield "import cycle: " + " imports ".join(error.args[1])
            return


if __name__ == "__main__":
    checkout = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    faults = [*check_includes(checkout / "agent"), *check_imports(checkout / "python")]
    sys.exit("\n".join(faults) or None)
