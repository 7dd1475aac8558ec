"""Checks the code that ran before the template's own: .pth files, sitecustomize, conda's scripts.

That code runs once for a template, but once for every plain worker. The code cannot be observed
while it runs, so its dependencies are found from its source text.
"""

from __future__ import annotations

import glob
import os
import re
import sys

from .env_dependencies import EVERYTHING
from .hazards import read_text
from .interposer import Interposer

# Ubuntu's sitecustomize imports apport_python_hook, which only sets sys.excepthook.
KNOWN_MODULES = {*sys.stdlib_module_names, "__main__", "rayenv", "_rayenv", "apport_python_hook"}

LAYER_PTH = "_rayenv_layer.pth"  # See plugins/py_executable/layer.cc.

QUOTED_NAME = re.compile(r"""["'](\w+)["']""")
READ_BY_NAME = re.compile(
    r"""(environ(\.get\(|\.setdefault\(|\[)|getenv\()\s*(["']\w+["']\s*[,)\]]|\w+\s*[,)\]])"""
    r"""|["'] (not )?in os\.environ"""
)
ANY_READ = re.compile(r"\b(environb?|getenvb?|expandvars)\b")

# Names whose use gives each process a different value, or has an effect outside the process.
PER_PROCESS_NAMES = (
    "getpid|getppid|get_native_id|argv|orig_argv|urandom|random|secrets|uuid|tempfile|time|datetime"
    "|open|print|stdout|stderr|write_text|write_bytes|touch|mkdir|makedirs|subprocess|system|popen"
    "|socket|signal"
)
PER_PROCESS_PYTHON = re.compile(
    rf"^\s*(?:import|from)\s[\w\s.,]*?\b({PER_PROCESS_NAMES})\b"
    rf"|\.({PER_PROCESS_NAMES})\b|\b({PER_PROCESS_NAMES})(?:\(|\.\w)"
    rf"|__import__\(.({PER_PROCESS_NAMES})\b"
)
# A use of the current folder or of sys.path, or a relative path in a call. setuptools looks for
# pybuilddir.txt only when distutils is imported.
FOLDER_USE = re.compile(
    r"getcwd|\bcwd\b|curdir|(?<!not in )sys\.path\b(?!\.append)"
    r"|\b(abspath|realpath|Path|addsitedir|exists|isfile|isdir|listdir|glob|path\.append)"
    r"""\(\s*r?["']+(?![/"']|pybuilddir)"""
)
IMPORTED_NAME = re.compile(r"""(?:\b(?:import|from)\s+|import(?:__|_module)\(\s*["'])(\w+)""")
PER_PROCESS_SHELL = re.compile(r"\$\$|\$\{?(S?RANDOM|BASHPID|PPID)\b|\b(mktemp|date|uuidgen)\b|>>")


def conda_folders() -> list[str]:
    """Returns the folders of scripts and variables that activated this process's conda env."""
    prefix = os.environ.get("CONDA_PREFIX")
    return [f"{prefix}/etc/conda/{name}.d" for name in ("activate", "env_vars")] if prefix else []


def conda_files() -> list[str]:
    if not (folders := conda_folders()):
        return []
    files = [path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*")]
    return [*files, f"{os.environ['CONDA_PREFIX']}/conda-meta/state"]


class StartupCode:
    def __init__(self, interposer: Interposer, layer: list[str]) -> None:
        interposer.collect()
        self.pth_files = [path for path in interposer.files_read if path.endswith(".pth")]
        self.pth_folders = set(map(os.path.dirname, self.pth_files)).difference(layer)
        self.conda_folders, self.conda_files = conda_folders(), conda_files()
        self.python_lines = {
            path: [line for line in read_text(path).split("\n") if line.startswith("import")]
            for path in self.pth_files
            # In a worker these lines depend only on VIRTUAL_ENV, and a fork can replace the layer.
            if not path.endswith(LAYER_PTH)
        }
        for name, module in list(sys.modules.items()):
            path = getattr(module, "__file__", None)
            if path and name.partition(".")[0] not in KNOWN_MODULES:
                self.python_lines[path] = read_text(path).split("\n")

    def variables(self) -> set[str]:
        """Returns the names of the variables that the Python code may have read."""
        names = set()
        for text in map("\n".join, self.python_lines.values()):
            if ANY_READ.search(READ_BY_NAME.sub("", text)):
                return {EVERYTHING}
            if READ_BY_NAME.search(text):
                names.update(QUOTED_NAME.findall(text))
        return names

    def imported_names(self) -> set[str]:
        """Returns the top-level modules that the Python code may have imported or looked for."""
        return set(IMPORTED_NAME.findall("\n".join(map("\n".join, self.python_lines.values()))))

    def may_use_folders(self) -> bool:
        """Returns whether the Python code may depend on the current folder or on sys.path."""
        return any(FOLDER_USE.search("\n".join(lines)) for lines in self.python_lines.values())

    def hazard(self) -> str:
        """Returns why the code has to run in every worker, or ""."""
        scripts = (path for path in self.conda_files if path.endswith(".sh"))
        shell_lines = {path: read_text(path).split("\n") for path in scripts}
        for pattern, files in (
            (PER_PROCESS_PYTHON, self.python_lines),
            (PER_PROCESS_SHELL, shell_lines),
        ):
            for path, lines in files.items():
                for line in lines:
                    if not line.lstrip().startswith("#") and (found := pattern.search(line)):
                        use = found[0].strip()
                        return f"{path} has `{use}`, so it has to run at each worker's start"
        return ""
