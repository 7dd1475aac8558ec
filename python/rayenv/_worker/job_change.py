"""Lets a template's fork serve another job, with another working_dir and other py_modules.

A template loads with the job id and the projects of its first worker. Both count as variables that
it has read, RAY_JOB_ID and PYTHONPATH, unless this module finds that a fork can replace them.
PYTHONPATH also stands for the current folder and the layer (see RAYENV_FACT_PYTHON_LAYER).
"""

from __future__ import annotations

import os
import sys

from .env_dependencies import EVERYTHING, EnvDependencies
from .startup import StartupCode

JOB_ID = "RAY_JOB_ID"
PROJECTS = "PYTHONPATH"
LAYER_VARIABLES = ("PATH", "VIRTUAL_ENV")
# Each of these modules keeps a path in the current folder in this attribute. A fork corrects it.
FOLDER_COPIES = {
    "multiprocessing.process": "ORIGINAL_DIR",
    "rich": "_IMPORT_CWD",
    "torch._dynamo.config": "debug_dir_root",
    "transformers.utils.auto_docstring": "PATH_TO_TRANSFORMERS",
}
STANDARD_LIBRARY_ZIP = "python{}{}.zip".format(*sys.version_info)


def end_of_pythonpath() -> int:
    """Returns the index in sys.path of the first entry after those from PYTHONPATH."""
    return [os.path.basename(entry) for entry in sys.path].index(STANDARD_LIBRARY_ZIP)


def entries_of(pythonpath: str) -> list[str]:
    """Returns the entries that Python puts in sys.path for this value of PYTHONPATH."""
    return list(dict.fromkeys(map(os.path.abspath, pythonpath.split(":")))) if pythonpath else []


class JobChange:
    def __init__(
        self, reads: EnvDependencies, startup: StartupCode, projects: list[str], layer: list[str]
    ) -> None:
        self.reads = reads
        self.startup_files = startup.pth_files
        self.projects = projects
        self.layer = layer
        self.folders = projects + layer
        self.cwd = os.getcwd()
        # A module may keep a copy, so the template has the Python that outlasts the layer.
        if layer:
            sys.executable = sys.orig_argv[0]
        self.names: set[str] = set()  # The entries that the template has looked for in `folders`.
        self.limitation = ""
        self.is_tied_to_job = False
        self.entries = entries_of(os.fsdecode(reads.original.get(os.fsencode(PROJECTS), b"")))
        self.forget_compiled_reads(PROJECTS)  # Python's own read only fills sys.path.
        self.forget_compiled_reads("PATH")  # The interpreter's path is absolute, or in the key.
        if startup.may_use_folders() or sys.flags.no_site or sys.flags.ignore_environment:
            self.tie(
                PROJECTS, "a .pth file, sitecustomize or a flag of Python's may use the folders"
            )

    def tie(self, variable: str, cause: str) -> None:
        """Keeps the template to its own job, for JOB_ID, or its own projects, for PROJECTS."""
        self.reads.names.add(variable)
        is_first_of_kind = not self.limitation or (variable == JOB_ID and not self.is_tied_to_job)
        self.is_tied_to_job |= variable == JOB_ID
        if is_first_of_kind:
            scope = "job" if variable == JOB_ID else "working_dir and py_modules"
            self.limitation = f"it serves only its own {scope}, since {cause}"

    def forget_compiled_reads(self, name: str) -> bool:
        """Returns whether compiled code has read the variable since the last call."""
        self.reads.interposer.collect()
        records = self.reads.interposer.variable_reads
        count = len(records)
        records[:] = [record for record in records if record.name != name]
        return len(records) < count

    def check_ray(self) -> None:
        """Newer versions of Ray read the job id again with their other settings."""
        import ray

        self.forget_compiled_reads(JOB_ID)
        ray._config.initialize("")
        if not self.forget_compiled_reads(JOB_ID):
            self.tie(JOB_ID, f"Ray {ray.__version__} reads the job id only once")

    def check_sources(self, files: set[str]) -> None:
        """`files` has the absolute paths of all that the template has read or imported."""
        log = self.reads.interposer
        used = log.files_read | log.files_written | log.paths_checked | log.folders_listed
        folders = {*self.folders, *map(os.path.realpath, self.folders)}
        prefixes = tuple(sorted((f"{folder}/" for folder in folders), key=len, reverse=True))
        for path in files.union(map(os.path.abspath, used)).difference(self.startup_files):
            if path.startswith(prefixes) and path not in folders:
                prefix = next(filter(path.startswith, prefixes))
                self.names.add(path.removeprefix(prefix).partition("/")[0])
        if not folders.isdisjoint(map(os.path.abspath, log.folders_listed)):
            self.tie(PROJECTS, "a preload has listed a project's folder")
        for path in () if self.cwd in folders else used:
            if not os.path.isabs(path):
                self.names.add(name := os.path.normpath(path).partition("/")[0])
                if os.path.lexists(name):
                    self.tie(PROJECTS, f"the template has used {name} in the current folder")
        if self.layer and not set(LAYER_VARIABLES).isdisjoint(self.reads.patterns()):
            self.tie(PROJECTS, "the template has read PATH or VIRTUAL_ENV")
        is_edited = any(path.startswith(prefixes) and path not in self.layer for path in sys.path)
        if is_edited or not self.has_plain_sys_path():
            self.tie(PROJECTS, "the start has changed the project's part of sys.path")
        if "pkg_resources" in sys.modules:
            self.tie(PROJECTS, "pkg_resources has kept a copy of sys.path")
        if sys.version_info >= (3, 14):
            self.tie(PROJECTS, "Python's subinterpreters would start with the template's sys.path")
        if EVERYTHING in self.reads.names:
            self.tie(JOB_ID, "the start may have read any variable")
        self.startup_files.clear()

    def has_plain_sys_path(self) -> bool:
        try:
            end, editables = end_of_pythonpath(), self.editables_slice()
        except ValueError:
            return False
        return (
            sys.path[end - len(self.entries) : end] == self.entries
            and sys.path[editables] == self.editables_of(self.layer)
            and set(self.layer) <= set(sys.path)
        )

    def editables_of(self, layer: list[str]) -> list[str]:
        """Returns the entries that the .pth files in the layer's first folder add to sys.path."""
        return [folder for folder in layer[1:] if folder not in self.entries]

    def editables_slice(self) -> slice:
        editables = self.editables_of(self.layer)
        start = sys.path.index(editables[0]) if editables else len(sys.path)
        return slice(start, start + len(editables))

    def apply(self, changed: list[str], layer: list[str]) -> None:
        """Runs in a fork that already has its worker's variables and folder."""
        if PROJECTS in changed or layer != self.layer:
            end, old_layer = end_of_pythonpath(), self.editables_slice()
            old_entries = slice(end - len(self.entries), end)
            self.entries = entries_of(os.environ.get(PROJECTS, ""))
            sys.path[old_layer] = self.editables_of(layer)
            if layer:
                sys.path[sys.path.index(self.layer[0])] = layer[0]
            sys.path[old_entries] = self.entries
            for folder in self.folders:
                sys.path_importer_cache.pop(folder, None)
        if layer:
            sys.executable = f"{os.environ['VIRTUAL_ENV']}/bin/python"
        if (cwd := os.getcwd()) != self.cwd:
            for name in FOLDER_COPIES.keys() & sys.modules.keys():
                copy = getattr(sys.modules[name], FOLDER_COPIES[name], "")
                if str(copy).startswith(self.cwd):
                    path = os.path.normpath(f"{cwd}/{str(copy).removeprefix(self.cwd)}")
                    setattr(sys.modules[name], FOLDER_COPIES[name], type(copy)(path))
        if handlers := sys.modules.get("wsgiref.handlers"):  # prometheus_client imports it.
            handlers.BaseHandler.os_environ = handlers.read_environ()
        if JOB_ID in changed:
            sys.modules["ray"]._config.initialize("")
        for paths in (self.entries, self.projects, self.layer, self.folders):
            paths.clear()
        self.cwd = self.limitation = ""
