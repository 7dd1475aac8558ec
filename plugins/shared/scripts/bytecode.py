"""Compiles an env's modules, once for all envs: python -c THIS LISTING PACKAGES DONE.

LISTING names the unpacked wheels in the wheel cache that were copied to PACKAGES. The file DONE is
created at the end. The script may be killed at any point, and a wheel may be evicted while it runs.
"""

import contextlib
import functools
import gc
import importlib.util
import itertools
import json
import math
import os
import py_compile
import re
import struct
import sys
import warnings
from collections.abc import Iterator

BATCH_MODULES = 64
IMPORT = re.compile(r"\n(?:from (\.*)([\w.]*) import (\([^)]*|.*)|import ([\w.]+))")
Module = tuple[str, str, str, int, int]  # The arguments of compile_once.


def is_compiled(bytecode: str, time: int, size: int) -> bool:
    with contextlib.suppress(OSError), open(bytecode, "rb") as file:
        return file.read(16) == importlib.util.MAGIC_NUMBER + struct.pack("<III", 0, time, size)
    return False


def make_folder(folder: str, root: str) -> None:
    """Makes `folder` and its parents below `root`. It never makes `root`, which may be evicted."""
    if folder != root and not os.path.isdir(folder):
        make_folder(os.path.dirname(folder), root)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)


def share(source: str, target: str, root: str) -> None:
    make_folder(os.path.dirname(target), root)
    os.link(source, draft := f"{target}.{os.getpid()}")
    os.replace(draft, target)


def compile_once(source: str, path: str, unpacked: str, time: int, size: int) -> None:
    """Compiles `source`, which is the file `path` of the wheel whose files were in `unpacked`."""
    own, shared = map(importlib.util.cache_from_source, (source, f"{unpacked}/{path}"))
    if is_compiled(shared, time, size):
        with contextlib.suppress(FileNotFoundError):
            if os.path.samefile(shared, own):
                return
        # This also replaces a worker's own copy, to save space.
        share(shared, own, os.path.dirname(source))
        return
    if not is_compiled(own, time, size):
        mode = py_compile.PycInvalidationMode.TIMESTAMP
        py_compile.compile(source, own, doraise=True, invalidation_mode=mode)
    if is_compiled(own, time, size):  # False if a worker has modified the source.
        share(own, shared, unpacked)


@functools.cache
def imports_of(name: str, source: str) -> list[str]:
    """Returns the names that a module's top level seems to import. Some are not modules."""
    package = name.split(".")[: None if source.endswith("/__init__.py") else -1]
    names: list[str] = []
    with contextlib.suppress(OSError), open(source, encoding="latin-1") as file:
        for dots, origin, members, plain in IMPORT.findall("\n" + file.read()):
            parts = package[: len(package) + 1 - len(dots)] if dots else []
            parts += filter(None, (origin or plain).split("."))
            names += (".".join(parts[: count + 1]) for count in range(len(parts)))
            names += (".".join([*parts, member]) for member in re.findall(r"\w+", members))
    return names


def in_import_order(top: str, modules: dict[str, Module]) -> Iterator[str]:
    """Yields the modules that an import of the top-level package `top` seems to load."""
    wanted, seen = [top], set()
    while wanted:
        if (name := wanted.pop()) in modules and name not in seen:
            seen.add(name)
            yield name
            wanted += reversed(imports_of(name, modules[name][0]))


def in_compile_order(modules: dict[str, Module]) -> Iterator[str]:
    """Yields each module once: what workers are importing, what they may import, then the rest."""
    # pip installs a dependency first, and a worker is likelier to import what depends on it.
    tops = [name for name in reversed(modules) if "." not in name]
    # The top-level modules come last, so until then their bytecode shows what a worker imports.
    bytecode = {top: importlib.util.cache_from_source(modules[top][0]) for top in tops}
    orders = {top: in_import_order(top, modules) for top in tops}
    done = set(tops)

    def imported_at(top: str) -> float:
        with contextlib.suppress(OSError):
            return os.stat(bytecode[top]).st_ctime_ns
        return math.inf

    while orders:
        top = min(orders, key=imported_at)
        batch = list(itertools.islice((n for n in orders[top] if n not in done), BATCH_MODULES))
        if not batch:
            del orders[top]
        done.update(batch)
        yield from reversed(batch)  # A worker compiles the batch from its first module.
    yield from tops
    yield from sorted((n for n in modules if n not in done), key=lambda name: ".tests." in name)


def main(listing: str, packages: str, done: str) -> None:
    warnings.simplefilter("ignore")
    gc.disable()  # Compiling makes no reference cycles.
    with open(listing, "rb") as file:
        wheels = [os.fsdecode(path) for path in file.read().split(b"\0")[:-1]]
    modules = {}
    for wheel in wheels:
        with contextlib.suppress(OSError, ValueError), open(f"{wheel}/about.json", "rb") as file:
            about = json.load(file)
            for path, (size, _mode) in about["files"].items():
                if path.endswith(".py"):
                    name = path[:-3].removesuffix("/__init__").replace("/", ".")
                    places = (f"{packages}/{path}", path, f"{wheel}/files")
                    modules[name] = (*places, about["time"], size)
    for name in in_compile_order(modules):
        with contextlib.suppress(OSError, py_compile.PyCompileError):
            compile_once(*modules[name])
    os.makedirs(os.path.dirname(done), exist_ok=True)
    with open(done, "wb"):
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
