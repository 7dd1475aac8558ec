"""Finds the plugins that installed Python packages provide."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
from pathlib import Path

GROUP = "rayenv.plugins"


def locate(entry: importlib.metadata.EntryPoint) -> dict[str, str]:
    """The entry point `NAME = "package"` means NAME.so in that package's folder."""
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
    try:
        spec = importlib.util.find_spec(entry.module)
    except Exception as error:  # A dotted name imports its parents, which may raise anything.
        return {"problem": f"cannot find the plugin of {package}: {error}", "package": package}
    for folder in (spec and spec.submodule_search_locations) or []:
        if (file := Path(folder, f"{entry.name}.so")).is_file():
            return {"path": str(file), "package": package}
    problem = f"{package} has no {entry.name}.so in '{entry.value}'\nhint: reinstall the package"
    return {"problem": problem, "package": package}


def describe() -> str:
    """Returns JSON that maps each plugin's name to a `package`, and a `path` or a `problem`."""
    found: dict[str, dict[str, str]] = {}
    for entry in importlib.metadata.entry_points(group=GROUP):
        plugin = locate(entry)
        if (other := found.setdefault(entry.name.lower(), plugin)) != plugin:
            other["problem"] = (
                f"{other['package']} and {plugin['package']} both carry the plugin {entry.name}\n"
                "hint: uninstall one of the packages, or give the path of the plugin's .so"
            )
    return json.dumps(found)
