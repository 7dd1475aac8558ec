"""Follows a forked worker's imports, and tells the agent which are slow and which came too late."""

from __future__ import annotations

import _socket
import _thread
import contextlib
import dataclasses
import dis
import os
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from time import monotonic
from typing import Any

from . import messages
from .imports import attributes_of, is_installed

IMPORT_SYSTEM = vars(sys.modules["importlib._bootstrap"])
SHORTEST_REPORTED_SECONDS = 0.005


@dataclasses.dataclass
class Preload:
    """One import that the template has made."""

    name: str
    modules: set[str]  # All the modules that the import has loaded.
    variables: set[str]  # The variables that the import has used. "PREFIX*" stands for many.

    def first_used(self, names: set[str]) -> str | None:
        prefixes = tuple(each[:-1] for each in self.variables if each.endswith("*"))
        return min(
            (n for n in names if n in self.variables or n.startswith(prefixes)), default=None
        )


def spec_class(initializing: property) -> type:
    """Returns a subclass of ModuleSpec. Python sets a spec's _initializing around a module's first
    import and reads it at each later import, so the property sees both and adds no stack frame."""
    members = {
        "_initializing": initializing,
        "__reduce__": lambda spec: (object.__new__, (ModuleSpec,), vars(spec)),
        "__slots__": (),
    }
    return type("ModuleSpec", (ModuleSpec,), members)


def is_importing(frame: types.FrameType) -> bool:
    """Python also reads _initializing when getattr() or hasattr() misses a module's attribute."""
    code = frame.f_code
    return (
        code.co_code[frame.f_lasti] == dis.opmap["IMPORT_NAME"]
        or code.co_filename.startswith("<frozen importlib")
        or "__import__" in code.co_names
        or {"getattr", "hasattr"}.isdisjoint(code.co_names)
    )


class WorkerImports:
    """The template creates this object, so that its forks share the memory of the watched specs."""

    def __init__(
        self, socket_path: str, preloads: list[Preload], on_import: Callable[[str], None]
    ) -> None:
        self.socket_path = socket_path
        self.on_import = on_import
        self.unchecked = dict(enumerate(preloads))
        self.preload_of: dict[str, int] = {}  # By the name in a module's spec.
        self.usual_find_spec: Callable[..., ModuleSpec | None] = IMPORT_SYSTEM["_find_spec"]
        self.importing: dict[int, tuple[float, set[str]]] = {}  # By thread.
        self.pid = 0  # It stays 0 until the fork becomes a worker.
        self.env_key = ""
        self.first_path: list[str] = []
        self.checked_path: list[str] = []
        self.variables: dict[bytes, bytes] = {}
        self.first_variables: dict[bytes, bytes] = {}
        self.timed_class = spec_class(
            property(lambda spec: vars(spec).get("_initializing", False), self.on_load_event)
        )
        watched_class = spec_class(property(self.on_preloaded_import))
        for index, preload in self.unchecked.items():
            for name in preload.modules:
                if type(spec := attributes_of(sys.modules.get(name)).get("__spec__")) is ModuleSpec:
                    self.preload_of[spec.name] = index
                    spec.__class__ = watched_class

    def begin(self, env_key: str) -> None:
        self.pid, self.env_key = os.getpid(), env_key
        self.first_path = self.checked_path = sys.path.copy()
        self.variables = vars(os.environ)["_data"]
        self.first_variables = self.variables.copy()
        # `import` finds each spec through this function. importlib.util.find_spec() has a copy.
        IMPORT_SYSTEM["_find_spec"] = self.find_spec

    def changed_variables(self) -> set[str]:
        changes = self.variables.copy().items() ^ self.first_variables.items()
        return {os.fsdecode(name) for name, _ in changes}

    def tell(self, kind: str, **fields: object) -> None:
        # The job may have patched or forbidden sockets, and its own work matters more.
        with contextlib.suppress(Exception):
            if os.getpid() == self.pid:
                with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as connection:
                    connection.settimeout(1)
                    connection.connect(self.socket_path)
                    messages.send(connection, {"type": kind, "env_key": self.env_key, **fields})
                    if kind == "stale_preload":  # The next worker must not get this preload.
                        messages.receive(connection)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        """Times each import of an installed module that no other installed module has begun."""
        spec = self.usual_find_spec(name, path, target)
        if target is not None or _thread.get_ident() in self.importing:
            return spec
        origin = spec.origin if spec and type(spec) is ModuleSpec else None
        # The template would not find a module in a folder that the worker has added.
        if spec and origin and is_installed(origin) and origin.startswith(tuple(self.first_path)):
            spec.__class__ = self.timed_class
        return spec

    # Warnings and tracebacks skip the frames of this file name.
    find_spec.__code__ = find_spec.__code__.replace(co_filename="<frozen importlib._bootstrap>")

    def on_load_event(self, spec: Any, is_loading: bool) -> None:
        vars(spec)["_initializing"] = is_loading
        if is_loading:
            self.importing[_thread.get_ident()] = (monotonic(), self.changed_variables())
            return
        spec.__class__ = ModuleSpec
        began, changed = self.importing.pop(_thread.get_ident(), (monotonic(), set()))
        seconds = monotonic() - began
        if seconds >= SHORTEST_REPORTED_SECONDS and spec.name in sys.modules:
            self.tell(
                "slow_import", module=spec.name, seconds=seconds, changed_variables=[*changed]
            )

    def on_preloaded_import(self, spec: Any) -> bool:
        """A plain worker would load the module now, with the variables as they are now."""
        if not self.pid or not is_importing(sys._getframe(1)):
            return False
        spec.__class__ = ModuleSpec
        self.on_import(spec.name.partition(".")[0])
        self.find_hidden_packages()
        own_index = self.preload_of.get(spec.name, -1)
        # The module may depend on any earlier preload.
        due = [each for each in self.unchecked.copy().items() if each[0] <= own_index]
        changed = self.changed_variables() if due else set()
        for index, preload in due:
            variable = preload.first_used(changed) if changed else None
            if variable or (index == own_index and f"{spec.name}.".startswith(f"{preload.name}.")):
                self.unchecked.pop(index, None)
            if variable:
                self.tell_stale(preload.name, variable=variable)
        return False

    def drop_hidden_packages(self) -> None:
        """Runs before a task. Ray has added the driver's folder to sys.path before the first."""
        hidden = self.find_hidden_packages()
        for name in sys.modules.copy() if hidden else ():
            if name.partition(".")[0] in hidden:
                del sys.modules[name]

    def find_hidden_packages(self) -> set[str]:
        """Reports and returns the preloaded packages that new entries of sys.path would replace."""
        hidden: set[str] = set()
        if not self.unchecked or sys.path == self.checked_path:
            return hidden
        added = [entry for entry in sys.path if entry not in self.checked_path]
        self.checked_path = sys.path.copy()
        for package, index in self.preload_of.items():
            if (
                index not in self.unchecked
                or "." in package
                or not PathFinder.find_spec(package, added)
            ):
                continue
            found = PathFinder.find_spec(package)
            loaded = attributes_of(sys.modules.get(package)).get("__file__")
            if (
                found
                and found.origin
                and loaded
                and os.path.realpath(found.origin) != os.path.realpath(loaded)
            ):
                hidden.add(package)
                self.tell_stale(self.unchecked[index].name, hidden_package=package)
        return hidden

    def tell_stale(self, module: str, **cause: str) -> None:
        job_id = sys.modules["ray"]._private.worker.global_worker.current_job_id.hex()
        self.tell("stale_preload", job_id=job_id, module=module, **cause)
