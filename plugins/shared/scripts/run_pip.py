"""Runs pip with the wheel cache: python run_pip.py ARG...

pip still finds, resolves, checks and builds, so every setting means what it does in pip. Only a few
of its internal functions are wrapped. If this pip lacks such a function, that step is not cached.
"""

from __future__ import annotations

import contextlib
import email
import gc
import glob
import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import os
import shlex
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
if getattr(sys.flags, "safe_path", False):
    sys.path.insert(0, HERE)

from make_virtualenv import DeferredCopy  # noqa: E402
from pip_shelf import Item, Unpackers, install_shared, sha256_of, unpacked_item  # noqa: E402
from url_versions import may_change_unseen, version_in  # noqa: E402

# The pip subprocesses that install build dependencies run this script under a second name.
INNER_PIP = os.path.join(HERE, "inner_pip.py")
PIP_ROOT_FILE = os.path.join(HERE, "pip_root")
# Lists the hash of each wheel that any pip process of this install has installed.
INSTALLED_FILE = os.path.join(HERE, "installed")
# This file exists once code of a source package has run, or may have run.
BUILT_FILE = os.path.join(HERE, "built")


def append(path: str, data: bytes) -> None:
    with open(path, "ab") as file:
        file.write(data)


def read_bytes(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""


def inner(module: str, name: str) -> Any:
    """Returns an attribute of a pip._internal module, or None if this pip lacks it."""
    try:
        return getattr(importlib.import_module(f"pip._internal.{module}"), name, None)
    except ImportError:
        return None


def replace_everywhere(name: str, old: object, new: object, within: str = "pip._internal") -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(within) and vars(module).get(name) is old:
            setattr(module, name, new)


def is_unchanged(session: Any, link: Any, version: object) -> bool:
    with contextlib.suppress(OSError):
        headers = {"Accept-Encoding": "identity"}
        reply = session.head(link.url_without_fragment, headers=headers, allow_redirects=True)
        return bool(reply.ok and version_in(reply) == version)
    return False


def matches(path: str, link: Any) -> bool:
    if link.hash_name == "sha256":
        return bool(sha256_of(path) == link.hash)
    with open(path, "rb") as file:
        return bool(hashlib.new(link.hash_name, file.read()).hexdigest() == link.hash)


def share_downloads(shelf: str, on_download: Callable[[str], None]) -> None:
    downloader = inner("network.download", "Downloader")
    download = getattr(downloader, "__call__", None)  # noqa: B004
    if not download or list(inspect.signature(download).parameters) != ["self", "link", "location"]:
        return

    def download_once(self: Any, link: Any, location: str) -> tuple[str, str]:
        session = self._session
        with Item(shelf, "download", link.filename, link.hash or link.url, link.filename) as item:
            about = item.about()
            version = about.get("version")
            is_current = link.hash or (version and is_unchanged(session, link, version))
            if is_current and (path := item.take_file(location)):
                return path, about["type"]
            replies: list[Any] = []
            session.hooks["response"].append(lambda reply, **_: replies.append(reply))
            try:
                path, content_type = download(self, link, location)
            finally:
                session.hooks["response"].pop()
            headers = replies[-1].headers if replies else {}
            in_doubt = not replies or (not link.comes_from and may_change_unseen(replies[-1]))
            version = None if in_doubt else version_in(replies[-1])
            # Before 25.1 pip does not notice a download that is cut short.
            size = str(os.path.getsize(path))
            is_whole = headers.get("Content-Length", size) == size
            if matches(path, link) if link.hash else version and is_whole:
                item.keep_file(path, type=content_type, version=version)
            return path, content_type

    def download_one(self: Any, link: Any, location: str) -> tuple[str, str]:
        path, content_type = download_once(self, link, location)
        on_download(path)
        return path, content_type

    def download_each(self: Any, links: Iterable[Any], location: str) -> Iterator[Any]:
        single = getattr(self, "_downloader", self)
        return ((link, download_one(single, link, location)) for link in links)

    downloader.__call__ = download_one
    if batch := inner("network.download", "BatchDownloader"):  # Before pip 25.2.
        batch.__call__ = download_each


def call_before(owner: object, name: str, first: Callable[[], object]) -> bool:
    """Makes a method call `first` before it runs. Returns False if this pip lacks the method."""
    if not (method := getattr(owner, name, None)):
        return False

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        first()
        return method(*args, **kwargs)

    setattr(owner, name, wrapper)
    return True


def before_builds(first: Callable[[], object]) -> None:
    """Calls `first` before code of a source package runs, or now if this pip cannot be wrapped."""
    source_package = inner("distributions.sdist", "SourceDistribution")
    if not call_before(source_package, "prepare_distribution_metadata", first):
        first()


def before_writes(first: Callable[[], object]) -> None:
    """Calls `first` before anything may write to the virtualenv."""
    before_builds(first)
    for name in ("install", "uninstall"):
        if not call_before(inner("req.req_install", "InstallRequirement"), name, first):
            first()


def contains_venv_path(wheel_path: str) -> bool:
    """Returns whether the wheel contains this virtualenv's path, as in a library search path."""
    with zipfile.ZipFile(wheel_path) as wheel:
        return any(os.fsencode(sys.prefix) in wheel.read(name) for name in wheel.namelist())


def list_venv_files() -> set[tuple[str, int]]:
    """Lists the virtualenv's files with their ctimes. A setup.py may add data or packages."""
    found: set[tuple[str, int]] = set()
    for folder, subfolders, files in os.walk(sys.prefix):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        found.update((f"{folder}/{name}", 0) for name in subfolders)
        for path in (f"{folder}/{name}" for name in files):
            with contextlib.suppress(FileNotFoundError):
                found.add((path, os.lstat(path).st_ctime_ns))
    return found


def share_builds(shelf: str, build_digest: str) -> None:
    """`build_digest` covers the cluster, the Python, the node's packages and all variables."""
    if not (build := inner("wheel_builder", "_build_one")):
        return
    # The requirements file has a different path for each env.
    flags = [arg for arg in sys.argv[1:] if not arg.endswith("rayenv-requirements.txt")]

    def build_once(req: Any, output_dir: str, *args: Any, **kwargs: Any) -> Any:
        source = req.local_file_path
        if req.editable or not source or not os.path.isfile(source):
            return build(req, output_dir, *args, **kwargs)
        settings = [getattr(req, name, None) for name in ("config_settings", "global_options")]
        tools = sorted(read_bytes(INSTALLED_FILE).split())
        key = (sha256_of(source), req.link.subdirectory_fragment, build_digest, flags, settings)
        with Item(shelf, "built", req.name, *key, tools) as item:
            if not (path := item.take_file(output_dir)):
                before = list_venv_files()
                path = build(req, output_dir, *args, **kwargs)
                if path and not contains_venv_path(path) and list_venv_files() == before:
                    item.keep_file(path)
            return path

    replace_everywhere("_build_one", build, build_once)


def share_installs(unpackers: Unpackers, listing: str | None) -> bool:
    """Makes pip install from the wheel cache. Returns False if this pip cannot be wrapped."""
    install: Callable[..., None] | None = inner("operations.install.wheel", "install_wheel")
    if not install:
        return False
    signature = inspect.signature(install)
    if not {"wheel_path", "scheme", "pycompile"} <= set(signature.parameters):
        return False

    def install_once(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        path, scheme = call.arguments["wheel_path"], call.arguments["scheme"]
        with zipfile.ZipFile(path) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(".dist-info/WHEEL")]
            about = email.message_from_bytes(wheel.read(min(names, key=len)) if names else b"")
        is_pure = about.get("Root-Is-Purelib", "").lower() == "true"
        packages = scheme.purelib if is_pure else scheme.platlib
        compiled = call.arguments["pycompile"]
        unpackers.wait_for(sha256_of(path))
        with unpacked_item(unpackers.shelf, path, sha256_of(path)) as item:
            rest = install_shared(item, path, packages, compiled)
            call.arguments.update(wheel_path=rest, pycompile=False)
            install(*call.args, **call.kwargs)
        append(INSTALLED_FILE, f"{sha256_of(path)}\n".encode())
        if compiled and listing:
            append(listing, os.fsencode(item.path) + b"\0")

    replace_everywhere("install_wheel", install, install_once)
    return True


def quote_commands() -> None:
    """Quotes the interpreter's path in scripts, where pip leaves a '$' or a quote unescaped."""
    maker, python = inner("operations.install.wheel", "PipScriptMaker"), shlex.quote(sys.executable)
    if maker and python != sys.executable:
        header = f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
        maker._build_shebang = lambda *_: os.fsencode(header)


def share_with_inner_pips() -> bool:
    """Makes pip's subprocesses run this script. Returns False if this pip cannot be wrapped."""
    import pip

    with open(PIP_ROOT_FILE, "wb") as file:
        file.write(os.fsencode(os.path.dirname(pip.__path__[0])))
    inner("build_env.installer", "get_runnable_pip")  # Imports this module, new in pip 26.
    find = inner("utils.misc", "get_runnable_pip") or inner("build_env", "get_runnable_pip")
    if find:
        replace_everywhere("get_runnable_pip", find, lambda: INNER_PIP, "pip._internal.build_env")
    return bool(find)


def import_pip(root: str, before_exec: Callable[[], None]) -> None:
    if root and (spec := importlib.machinery.PathFinder.find_spec("pip", [root])) and spec.loader:
        sys.modules["pip"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pip"])
    elif not importlib.util.find_spec("pip"):  # As in a virtualenv that uv made.
        library = glob.escape(os.path.dirname(os.__file__))
        if wheels := glob.glob(f"{library}/ensurepip/_bundled/pip-*.whl"):
            return sys.path.insert(0, wheels[0])
        append(BUILT_FILE, b"")
        before_exec()
        try:
            os.execvp("pip", ["pip", "--python", sys.executable, *sys.argv[1:]])
        except FileNotFoundError:
            sys.exit("this Python has no pip, and there is none on PATH")


def main() -> int:
    settings = json.loads(read_bytes(os.path.join(HERE, "settings.json")))
    shelf, is_inner = settings["shelf"], os.path.abspath(__file__) == INNER_PIP
    # The temp folder and the current folder are set inside this process, so that a build's
    # variables and pip's sys.path are the same as under Ray's agent.
    tempfile.tempdir = settings["temp_dir"]
    if settings["start_dir"] and not is_inner:
        os.chdir(settings["start_dir"])
    gc.disable()  # Importing pip makes next to no garbage.
    copy = DeferredCopy(os.path.dirname(HERE))
    import_pip(os.fsdecode(read_bytes(PIP_ROOT_FILE)) if is_inner else "", copy.finish)
    pip_main = inner("cli.main", "main")
    inner("commands.install", "InstallCommand")
    unpackers = Unpackers(shelf)
    share_downloads(shelf, unpackers.offer)
    before_writes(copy.finish)
    before_builds(lambda: append(BUILT_FILE, b""))  # The install then depends on every variable.
    lists_installs = share_installs(unpackers, None if is_inner else settings["listing"])
    if share_with_inner_pips() and lists_installs:  # Otherwise a build's tools are not known.
        share_builds(shelf, settings["build_digest"])
    quote_commands()
    gc.freeze()
    gc.enable()
    try:
        return int(pip_main(sys.argv[1:]))
    finally:
        gc.freeze()  # Spares Python the collections at exit.
        unpackers.wait_for(*unpackers.pids)
        copy.finish()


if __name__ == "__main__":
    sys.exit(main())
