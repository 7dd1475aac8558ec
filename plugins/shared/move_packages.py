"""Installs the packages of one virtualenv in another, by copying the files that their records list.

python move_packages.py OLD NEW RECORD...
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
    """As paths that start with '/' and go on from the virtualenv's root."""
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


def main(old: str, new: str, *records: str) -> None:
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


if __name__ == "__main__":
    main(*sys.argv[1:])
