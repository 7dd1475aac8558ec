"""Lists the files and folders whose change makes a template stale. See agent/warm/sources.h."""

from __future__ import annotations

import collections
import os
import site
import sys
import types
from collections.abc import Sequence

from .hazards import mapped_files
from .imports import attributes_of
from .interposer import Interposer
from .startup import StartupCode

ALL_ENTRIES = "*"
ONLY_EXISTENCE = "."
NOT_STORED = ("/proc/", "/sys/", "/dev/")


class FailedImports:
    """The last finder in sys.meta_path. It records the modules that no other finder has found."""

    def __init__(self, looked_for_so_far: set[str]) -> None:
        self.top_level = {"sitecustomize", "usercustomize", *looked_for_so_far}
        self.by_folder: dict[str, set[str]] = collections.defaultdict(set)
        sys.meta_path.append(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> None:
        if path is None:
            self.top_level.add(name)
        for folder in path or ():
            self.by_folder[folder].add(name.rpartition(".")[2])

    def top_level_names(self) -> set[str]:
        """Returns the names of the top-level modules that were imported, or looked for in vain."""
        return self.top_level | {name.partition(".")[0] for name in list(sys.modules)}

    def stop(self) -> None:
        sys.meta_path.remove(self)


def source_files(interposer: Interposer, startup: StartupCode) -> set[str]:
    """Returns the modules, libraries and data files that were read, or looked for in vain."""
    interposer.collect()
    paths = {sys.executable, sys.argv[0], *startup.conda_files}
    paths.update(interposer.files_read, (mapping.path for mapping in mapped_files()))
    paths -= interposer.files_written  # Skip the template's own output, except for modules.
    for module in list(sys.modules.values()):
        if isinstance(path := attributes_of(module).get("__file__"), str):
            paths.add(path)
    return {
        path
        for path in set(map(os.path.abspath, paths))
        if not path.startswith((*NOT_STORED, os.path.dirname(__file__) + "/"))
        and not os.path.isdir(path)
    }


def list_sources(
    files: set[str], interposer: Interposer, startup: StartupCode, failed: FailedImports
) -> list[str]:
    """Returns pairs of a path and what matters about it, for the agent's TemplateSources."""
    sources = dict.fromkeys(files, "")
    for paths, kind in (
        (interposer.folders_listed, ALL_ENTRIES),
        (interposer.paths_checked, ONLY_EXISTENCE),
    ):
        for path in set(map(os.path.abspath, paths)) - sources.keys():
            if not f"{path}/".startswith(NOT_STORED):
                sources[path] = kind if os.path.exists(path) else ""
    for folder, names in failed.by_folder.items():
        if sources.get(os.path.abspath(folder)) != ALL_ENTRIES:
            sources[os.path.abspath(folder)] = "/".join(names)
    # A new module in a folder on the path may hide one that was imported, or supply a missing one.
    top_level = failed.top_level_names()
    for folder in map(os.path.abspath, sys.path):
        if sources.get(folder) != ALL_ENTRIES:
            sources[folder] = "" if os.path.isfile(folder) else "/".join(top_level)
        if os.path.isdir(folder):
            for name in top_level.intersection(os.listdir(folder)):
                sources[os.path.join(folder, name, "__init__.py")] = ""
    # The dynamic loader never looks again in a folder that it has found to be missing.
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if os.path.isabs(folder) and not os.path.exists(folder):
            sources[os.path.abspath(folder)] = ""
    # Installing any package adds a .pth file or a .dist-info folder to one of these folders.
    install_folders = [*site.getsitepackages(), *startup.pth_folders]
    if site.ENABLE_USER_SITE:
        install_folders.append(site.getusersitepackages())
    sources.update(dict.fromkeys(install_folders + startup.conda_folders, ALL_ENTRIES))
    return [word for pair in sources.items() for word in pair]
