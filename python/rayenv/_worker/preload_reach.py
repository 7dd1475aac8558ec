"""Finds what preloads have learned from outside the process, which a later job may not share."""

from __future__ import annotations

import contextlib
import os
import pathlib
import posix
import sys
from collections.abc import Iterator
from typing import Any

from .hazards import Baseline
from .imports import attributes_of
from .job_change import FOLDER_COPIES, JOB_ID, PROJECTS, JobChange

# These modules ask for the current folder, and keep nothing that later code uses.
HARMLESS_FOLDER_USERS = {"inspect", "tempfile", Baseline.__module__}
PATH_HELPERS = {"posixpath", "pathlib", "pathlib._local"}
METADATA_MODULES = ("importlib.metadata", "importlib_metadata")
# These modules list the folders on sys.path. Their needs are covered by the names of modules.
IMPORT_SYSTEM = {"importlib._bootstrap_external", "_frozen_importlib_external", *METADATA_MODULES}
BY_IMPORT_SYSTEM = "/./."  # This ending marks their listings in the interposer's log.
# transformers resolves this path in the current folder, only to find its sources for docstrings.
HARMLESS_CHECKS = {"transformers.utils.auto_docstring": "src"}


def calling_module() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in PATH_HELPERS:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def count_references(entries: list[str]) -> int:
    """Counts the references to entries of sys.path, apart from those that Python keeps current."""
    for name in METADATA_MODULES:
        with contextlib.suppress(KeyError, AttributeError):
            cached_folder = sys.modules[name].FastPath
            for entry in entries:  # Each object is in a cycle, so dropping it would free nothing.
                vars(cached_folder(entry)).clear()
            cached_folder.__new__.cache_clear()
    paths = (attributes_of(module).get("__path__") for module in list(sys.modules.values()))
    copies = [path._last_parent_path for path in paths if type(path).__name__ == "_NamespacePath"]  # type: ignore[union-attr]
    return sum(sys.getrefcount(entry) - sum(entry in copy for copy in copies) for entry in entries)


class PreloadReach:
    def __init__(self, job_change: JobChange) -> None:
        self.job_change = job_change
        self.interposer = job_change.reads.interposer
        self.folder_users: set[str] = set()
        self.is_watching = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        getcwd, listdir = os.getcwd, os.listdir

        @staticmethod  # type: ignore[misc]  # Like a built-in function, this binds to no instance.
        def watched_getcwd() -> str:
            if self.is_watching:  # A preload may keep this function.
                self.folder_users.add(calling_module())
            return getcwd()

        @staticmethod  # type: ignore[misc]
        def watched_listdir(path: Any = None) -> Any:
            if self.is_watching and type(path) is str and calling_module() in IMPORT_SYSTEM:
                path += BY_IMPORT_SYSTEM
            return listdir(path)

        # The template may have no project, but Ray's folder is always first on sys.path.
        entries = [each for each in sys.path if each in self.job_change.folders] or sys.path[:1]
        references, written = count_references(entries), self.interposer.files_written.copy()
        replacements: list[tuple[Any, str, Any, Any]] = [
            (os, "getcwd", getcwd, watched_getcwd),
            (os, "listdir", listdir, watched_listdir),
            (posix, "listdir", listdir, watched_listdir),
        ]
        if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 has kept getcwd.
            replacements.append((accessor, "getcwd", getcwd, watched_getcwd))
        for owner, name, _, watched in replacements:
            setattr(owner, name, watched)
        self.is_watching = True
        try:
            with self.interposer.logging_lookups():
                yield
        finally:
            self.is_watching = False
            for owner, name, original, watched in replacements:
                if vars(owner)[name] is watched:
                    setattr(owner, name, original)
        self.drop_harmless_records()
        if count_references(entries) > references:
            self.job_change.tie(PROJECTS, "a preload has kept a copy of sys.path")
        self.check_folder_users()
        if self.interposer.connections:
            self.job_change.tie(JOB_ID, "a preload has used the network")
        if path := min(filter(os.path.isfile, self.interposer.files_written - written), default=""):
            self.job_change.tie(JOB_ID, f"a preload has written {path}")

    def drop_harmless_records(self) -> None:
        listed, checked = self.interposer.folders_listed, self.interposer.paths_checked
        listed -= {path for path in listed if path.endswith(BY_IMPORT_SYSTEM)}
        # Python tries each ending for a package's first file.
        checked -= {path for path in checked if "/__init__." in path}
        checked -= set(sys.path_importer_cache)
        for module in self.folder_users & HARMLESS_CHECKS.keys():
            checked -= {HARMLESS_CHECKS[module], os.path.abspath(HARMLESS_CHECKS[module])}

    def check_folder_users(self) -> None:
        for name in sorted(self.folder_users - HARMLESS_FOLDER_USERS):
            copy = (
                getattr(sys.modules.get(name), FOLDER_COPIES[name], "")
                if name in FOLDER_COPIES
                else ""
            )
            if not str(copy).startswith(os.getcwd()):
                self.job_change.tie(PROJECTS, f"{name} has asked for the current folder")
