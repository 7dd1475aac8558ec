"""Carries out the agent's plan for a template's preloads. See agent/warm/preload_plan.h."""

from __future__ import annotations

import glob
import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any

from .hazards import read_text
from .imports import attributes_of, is_installed
from .preloads import Preloader

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def packages_built_from_folders(search_path: Iterable[str]) -> set[str]:
    """Returns the installed top-level modules that were built from a local source tree."""
    names: set[str] = set()
    for folder in search_path:
        for path in glob.glob(f"{glob.escape(folder)}/*.dist-info/direct_url.json"):
            if '"dir_info"' in read_text(path):
                lines = read_text(f"{os.path.dirname(path)}/RECORD").splitlines()
                names.update(line.partition("/")[0].partition(".")[0] for line in lines)
    return names


class PreloadPlan:
    def __init__(self, config: dict[str, Any]) -> None:
        self.required: list[str] = config["required"]
        self.optional: list[str] = config["optional"]
        self.learned: dict[str, list[str]] = config["changed_variables"]
        self.left_out: list[str] = config["left_out"]
        self.projects: list[str] = config["projects"]
        self.modules = self.required + self.optional
        self.layer = tuple(config["layer"])
        others = [folder for folder in sys.path if self.modules and folder not in self.layer]
        self.own_packages = packages_built_from_folders(others)

    def is_users_own(self, name: str, path: object) -> bool:
        if name.partition(".")[0] in self.own_packages or str(path).startswith(self.layer):
            return True
        # Some libraries give their generated modules a file name with no folder.
        is_file = isinstance(path, str) and path.startswith("/")
        return (
            is_file and not is_installed(str(path)) and not str(path).startswith(STANDARD_LIBRARY)
        )

    def first_own_module(self, names: Iterable[str]) -> str | None:
        paths = {name: attributes_of(sys.modules.get(name)).get("__file__") for name in names}
        own = (name for name, path in paths.items() if self.is_users_own(name, path))
        # multiprocessing makes __mp_main__ another name for the entry script.
        return min((name for name in own if name != "__mp_main__"), default=None)

    def skips(self, name: str) -> bool:
        """An optional module may be missing from this env, or a job may have its own."""
        package = name.partition(".")[0]
        if (
            name in self.required
            or package in sys.modules
            and self.first_own_module([package]) is None
        ):
            return False
        spec = importlib.util.find_spec(package)
        if spec is None:
            return True
        if name in self.learned:
            return self.is_users_own(package, spec.origin)
        return self.is_users_own(package, spec.origin) and str(spec.origin).startswith(
            tuple(self.projects)
        )

    def load(self, name: str, preloader: Preloader) -> str:
        """Imports a module. Returns why the module must not be preloaded, or ""."""
        written_earlier = preloader.variables_written.copy()
        hazard = preloader.load(name)
        preload = preloader.loaded[-1]
        if hazard or name in self.required:
            return hazard
        if left_out := min(preload.modules.intersection(self.left_out), default=None):
            return f"it has imported {left_out}, which cannot be preloaded"
        if name not in self.learned:
            return ""
        if own := self.first_own_module(preload.modules):
            return f"it has imported {own}, which is the job's own code"
        # An earlier preload may have loaded the module already.
        first = next((each for each in preloader.loaded if name in each.modules), preload)
        if variable := first.first_used(set(self.learned[name]) - written_earlier):
            return f"it has read {variable}, which a worker had changed before that import"
        return ""
