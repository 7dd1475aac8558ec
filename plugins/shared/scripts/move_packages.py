"""Moves installed packages between virtualenvs, using the file lists in their .dist-info folders.

python move_packages.py keep VIRTUALENV RECORD...    removes all files but those of these packages
python move_packages.py copy OLD NEW RECORD...       copies these packages from OLD to NEW

A RECORD is the name of a .dist-info folder. `copy-with-extras` also copies the files that no
package lists, which a setup.py may have made.
"""

from __future__ import annotations

import contextlib
import csv
import os
import re
import shutil
import sys

from file_copies import copy_file, share_bytecode
from make_virtualenv import packages_of, records_in, relocate_file


def package_name(record: str) -> str:
    return re.sub(r"[_.]+", "_", record.rpartition(".")[0].partition("-")[0]).lower()


def files_of(virtualenv: str, packages: str, record: str) -> list[str]:
    """Returns a package's files, relative to the virtualenv's root and with a leading '/'."""
    with open(f"{packages}/{record}/RECORD", encoding="utf-8", newline="") as file:
        paths = [
            os.path.normpath(os.path.join(packages, row[0])) for row in csv.reader(file) if row
        ]
    return [path[len(virtualenv) :] for path in paths if path.startswith(virtualenv + "/")]


def uninstall(virtualenv: str, packages: str, record: str) -> None:
    files = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        files = files_of(virtualenv, packages, record)
    for path in [*(virtualenv + name for name in files), f"{packages}/{record}"]:
        with contextlib.suppress(OSError):
            os.unlink(path)
    shutil.rmtree(f"{packages}/{record}", ignore_errors=True)
    # An empty folder would be a namespace package.
    for folder in sorted({os.path.dirname(virtualenv + name) for name in files}, reverse=True):
        if folder.startswith(packages + "/"):
            shutil.rmtree(f"{folder}/__pycache__", ignore_errors=True)
            with contextlib.suppress(OSError):
                os.removedirs(folder)


def keep(virtualenv: str, *records: str) -> None:
    packages = packages_of(virtualenv)
    kept = {
        virtualenv + name for record in records for name in files_of(virtualenv, packages, record)
    }
    kept_bytecode = {f"{os.path.dirname(path)}/__pycache__" for path in kept}
    for folder, subfolders, files in os.walk(virtualenv, topdown=False):
        if folder in kept_bytecode:
            continue
        for path in (f"{folder}/{name}" for name in files + subfolders):
            if path not in kept and (os.path.islink(path) or os.path.isfile(path)):
                os.unlink(path)
        if folder != packages and not os.listdir(folder):
            os.rmdir(folder)


def copy(old: str, new: str, *records: str) -> None:
    old_packages, new_packages = packages_of(old), packages_of(new)
    replaced = set(map(package_name, records))
    for record in records_in(new_packages):
        if package_name(record) in replaced:
            uninstall(new, new_packages, record)
    files = [name for record in records for name in files_of(old, old_packages, record)]
    files = [name for name in files if "/__pycache__/" not in name and os.path.isfile(old + name)]
    for folder in {os.path.dirname(name) for name in files}:
        os.makedirs(new + folder, exist_ok=True)
        share_bytecode(old + folder, new + folder)
    for name in files:
        copy_file(old + name, new + name)
        if os.path.dirname(name) == "/bin":
            relocate_file(new + name, {old}, new)


def copy_extras(old: str, new: str) -> None:
    packages = packages_of(old)
    listed = set()
    for record in records_in(packages):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            listed.update(files_of(old, packages, record))
    for folder, subfolders, files in os.walk(old):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in (f"{folder[len(old) :]}/{file}" for file in files):
            if name not in listed and not os.path.lexists(new + name):
                os.makedirs(os.path.dirname(new + name), exist_ok=True)
                shutil.copy2(old + name, new + name, follow_symlinks=False)


if __name__ == "__main__":
    if sys.argv[1] == "keep":
        keep(*sys.argv[2:])
    else:
        copy(*sys.argv[2:])
    if sys.argv[1] == "copy-with-extras":
        copy_extras(*sys.argv[2:4])
