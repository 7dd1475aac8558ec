"""Lets a template's fork serve another job, with another working_dir and other py_modules.

A template loads with the job id and the projects of its first worker. Both count as variables that
it has read, RAY_JOB_ID and PYTHONPATH, unless this module finds that a fork can replace them.
"""

from __future__ import annotations

import os
import sys

from .env_dependencies import EnvDependencies
from .startup import StartupCode

JOB_ID = "RAY_JOB_ID"
PROJECTS = "PYTHONPATH"
STANDARD_LIBRARY_ZIP = "python{}{}.zip".format(*sys.version_info)


def end_of_pythonpath() -> int:
    """Returns the index in sys.path of the first entry after those from PYTHONPATH."""
    return [os.path.basename(entry) for entry in sys.path].index(STANDARD_LIBRARY_ZIP)


def entries_of(pythonpath: str) -> list[str]:
    """Returns the entries that Python puts in sys.path for this value of PYTHONPATH."""
    return list(dict.fromkeys(map(os.path.abspath, pythonpath.split(":")))) if pythonpath else []


class JobChange:
    def __init__(self, reads: EnvDependencies, startup: StartupCode, projects: list[str]) -> None:
        self.reads = reads
        self.projects = projects
        self.entries = entries_of(os.fsdecode(reads.original.get(os.fsencode(PROJECTS), b"")))
        self.forget_compiled_reads(PROJECTS)  # Python's own read only fills sys.path.
        if startup.may_use_folders() or sys.flags.no_site or sys.flags.ignore_environment:
            reads.names.add(PROJECTS)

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
            self.reads.names.add(JOB_ID)

    def check_sources(self, files: set[str]) -> None:
        """`files` has the absolute paths of all that the template has read or imported."""
        folders = tuple(f"{folder}/" for folder in self.projects)
        opened = self.reads.interposer.files_read | self.reads.interposer.files_written
        if (
            any(path.startswith(folders) for path in [*files, *sys.path])
            or not all(map(os.path.isabs, opened))
            or not self.has_plain_sys_path()
            or "pkg_resources" in sys.modules  # It keeps a copy of sys.path.
            or sys.version_info >= (3, 14)  # concurrent.interpreters uses the first sys.path.
        ):
            self.reads.names.add(PROJECTS)

    def has_plain_sys_path(self) -> bool:
        try:
            end = end_of_pythonpath()
        except ValueError:
            return False
        return sys.path[end - len(self.entries) : end] == self.entries

    def apply(self, changed: list[str], has_new_folder: bool) -> None:
        """Runs in a fork that already has its worker's variables and folder."""
        if PROJECTS in changed:
            end = end_of_pythonpath()
            sys.path[end - len(self.entries) : end] = entries_of(os.environ.get(PROJECTS, ""))
            for folder in self.projects:
                sys.path_importer_cache.pop(folder, None)
        if has_new_folder and (process := sys.modules.get("multiprocessing.process")):
            vars(process)["ORIGINAL_DIR"] = os.getcwd()
        if JOB_ID in changed:
            sys.modules["ray"]._config.initialize("")
        self.entries.clear()
        self.projects.clear()
