"""Calls a function when a module is imported."""

from __future__ import annotations

import _thread
import sys
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

SEARCHES: set[tuple[int, int, str]] = set()


def ask_later_finders(
    finder: Any, name: str, path: Sequence[str] | None, target: types.ModuleType | None
) -> ModuleSpec | None:
    """Returns the module's spec from the finders that follow `finder` in sys.meta_path."""
    search = (_thread.get_ident(), id(finder), name)
    if finder not in sys.meta_path or search in SEARCHES:  # A later finder may ask all the others.
        return None
    SEARCHES.add(search)
    try:
        later: list[Any] = sys.meta_path[sys.meta_path.index(finder) + 1 :]
        for each in later:
            if hasattr(each, "find_spec"):
                spec: ModuleSpec | None = each.find_spec(name, path, target)
                if spec:
                    return spec
            elif sys.version_info < (3, 12) and each.find_module(name, path):
                return None  # Python asks this outdated kind of finder itself.
    finally:
        SEARCHES.discard(search)
    return None


def is_installed(path: object) -> bool:
    return isinstance(path, str) and ("/site-packages/" in path or "/dist-packages/" in path)


def attributes_of(module: object) -> dict[str, Any]:
    """Ordinary attribute access would load a lazy module. sys.modules may hold any object."""
    if not issubclass(type(module), types.ModuleType):
        return {}
    attributes: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return attributes


class ImportWatcher:
    """A finder in sys.meta_path that calls `on_loaded` whenever a module in `names` has loaded."""

    def __init__(self, names: set[str], on_loaded: Callable[[str], None]) -> None:
        self.names = names
        self.on_loaded = on_loaded
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        """Not safe while another thread imports, which could then skip a finder."""
        sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = ask_later_finders(self, name, path, target) if name in self.names else None
        if spec and spec.loader is not None:
            self.wrap_once(spec.loader)
        return spec

    def wrap_once(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: types.ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            self.on_loaded(module.__name__)

        loader.exec_module = exec_module


class SingleImports(ImportWatcher):
    """Reuses the first import when a named package is imported again from the same file.

    Code such as mock.patch.dict(sys.modules) drops the modules that were imported while it ran. A
    compiled package fails at its second import.
    """

    def __init__(self, names: set[str]) -> None:
        super().__init__(names, self.keep_modules)
        self.kept: dict[str, dict[str, types.ModuleType]] = {}

    def keep_modules(self, package: str) -> None:
        modules = sys.modules.copy().items()
        self.kept[package] = {n: m for n, m in modules if n.partition(".")[0] == package}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(name, path, target)
        first = self.kept.get(name, {}).get(name)
        if spec and target is None and first and spec.origin == getattr(first, "__file__", None):
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python creates a default module, which exec_module() replaces in sys.modules."""

    def exec_module(self, module: types.ModuleType) -> None:
        sys.modules.update(self.kept[module.__name__])
