"""Makes a virtualenv as Ray's agent does: python make_virtualenv.py FOLDER SCRATCH [for-pip].

If this Python is in a virtualenv, FOLDER is a copy of that virtualenv. Otherwise FOLDER starts
empty and also sees this Python's packages. SCRATCH/records.json gets the list of initial packages.

With `for-pip`, each package's folder is only a symbolic link to the node's folder. run_pip.py
completes the copy, with DeferredCopy, while pip starts and resolves.
"""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

from file_copies import copy_file, in_parallel, share_bytecode, start_child

LONGEST_SHEBANG = 127
PACKAGE_FOLDER = re.compile(r"/lib/[^/]+/site-packages/[^/.]+")
# How pip and uv start a script whose interpreter's path is long or has a space.
SHELL_HEADER = re.compile(rb"#!/bin/sh\n'''exec' (.*) \"\$0\" \"\$@\"\n' '''\n")


def packages_of(virtualenv: str) -> str:
    return min(glob.glob(f"{glob.escape(virtualenv)}/lib/*/site-packages"), key=is_for_other_python)


def is_for_other_python(folder: str) -> bool:
    return "{}.{}".format(*sys.version_info) not in os.path.basename(os.path.dirname(folder))


def records_in(packages: str) -> dict[str, list[int]]:
    """Maps each package's metadata folder to its inode and mtime, which a reinstall changes."""
    return {
        entry.name: [entry.inode(), entry.stat(follow_symlinks=False).st_mtime_ns]
        for entry in os.scandir(packages)
        if entry.name.endswith((".dist-info", ".egg-info", ".egg-link"))
    }


def is_plain(path: str) -> bool:
    return shlex.quote(path) == path


def script_with(python: str, flags: bytes, source: bytes) -> bytes:
    # A __future__ import may follow only one string, and the shell's header would be a second.
    if (is_plain(python) and len(python) < LONGEST_SHEBANG - 20) or b"__future__" in source:
        return b"#!" + os.fsencode(python) + flags + b"\n" + source
    command = os.fsencode(shlex.quote(python)) + flags
    return b"#!/bin/sh\n'''exec' " + command + b" \"$0\" \"$@\"\n' '''\n" + source


def relocated_script(text: bytes, old: str, new: str) -> bytes:
    """Returns a command or activation script of the virtualenv `old`, rewritten for `new`."""
    first_line, _, source = text.partition(b"\n")
    if header := SHELL_HEADER.match(text):
        python, *words = shlex.split(os.fsdecode(header[1]))
        first_line = os.fsencode(" ".join([f"#!{python}", *words]))
        source = text[header.end() :]
    start = re.escape(os.fsencode(f"#!{old}/bin/"))
    if shebang := re.fullmatch(start + rb"(python[\w.]*)( .*)?", first_line.rstrip()):
        return script_with(f"{new}/bin/{shebang[1].decode()}", shebang[2] or b"", source)
    if not is_plain(new):  # The path needs quoting, and the script's quoting is unknown.
        return text
    whole_path = rb"(?<![\w./-])" + re.escape(os.fsencode(old)) + rb"(?![\w.-])"
    return re.sub(whole_path, lambda _: os.fsencode(new), text)


def relocate_file(path: str, old_roots: set[str], new: str) -> None:
    """Replaces the old virtualenv's path in a script or .pth file that was copied to `new`."""
    is_path_list = path.endswith((".pth", ".egg-link"))
    with open(path, "rb") as file:
        is_script = file.read(2) == b"#!" or os.path.basename(path).startswith("activate")
        file.seek(0)
        text = before = file.read() if is_script or is_path_list else b""
    for old in old_roots:
        if is_path_list:
            line = rb"(?m)^" + re.escape(os.fsencode(old)) + rb"(?=/|\s*$)"
            text = re.sub(line, lambda _: os.fsencode(new), text)
        elif b"\0" not in text:  # A zipapp's archive is not text.
            text = relocated_script(text, old, new)
    if text != before:
        mode = os.stat(path).st_mode
        os.unlink(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode & 0o777), "wb") as target:
            target.write(text)


def copy_link(source: str, target: str, old_roots: set[str], new: str) -> None:
    text = os.readlink(source)
    place = os.path.normpath(os.path.join(os.path.dirname(source), text))
    root = next((old for old in old_roots if (place + "/").startswith(old + "/")), None)
    if root is None:
        text = place if os.path.isabs(text) else os.path.realpath(source)
    elif os.path.isabs(text):
        text = new + place[len(root) :]
    os.symlink(text, target)


def copy_folders(
    old: str, new: str, scratch: str, folders: list[str], root: str, links_packages: bool = False
) -> list[str]:
    """Copies folders of the virtualenv `old` to `root`, for use in the virtualenv `new`.

    Returns the folders that were only linked. A folder's name is relative, and starts with '/'.
    """
    old_roots, old = {old, os.path.realpath(old)}, os.path.realpath(old)
    files, with_bytecode, linked, left = [], [], [], list(folders)
    while left:
        folder = left.pop()
        os.makedirs(root + folder)
        for entry in os.scandir(old + folder):
            name = f"{folder}/{entry.name}"
            if entry.is_symlink():
                copy_link(entry.path, root + name, old_roots, new)
            elif name == "/pip.conf":  # Linked, to keep any password out of the store.
                os.symlink(entry.path, root + name)
            elif entry.is_file():
                files.append(name)
            elif entry.name == "__pycache__":
                with_bytecode.append(folder)
            elif not entry.is_dir() or any(p.startswith(entry.path + "/") for p in (new, scratch)):
                continue  # The store and Ray's session folder may be inside the virtualenv.
            elif links_packages and PACKAGE_FOLDER.fullmatch(name):
                os.symlink(entry.path, root + name)
                linked.append(name)
            else:
                left.append(name)

    def copy(item: tuple[str, bool]) -> None:
        (copy_file if item[1] else share_bytecode)(old + item[0], root + item[0])

    in_parallel(copy, [(name, True) for name in files] + [(name, False) for name in with_bytecode])
    for name in files:
        if os.path.dirname(name) == "/bin" or name.endswith((".pth", ".egg-link")):
            relocate_file(root + name, old_roots, new)
    return linked


class DeferredCopy:
    """Copies the linked package folders in a child process. Until `finish`, nothing may write to
    the virtualenv's packages, which are still the node's."""

    def __init__(self, scratch: str) -> None:
        self.scratch, self.plan = scratch, f"{scratch}/deferred.json"
        self.folders: list[str] = []
        if os.path.exists(self.plan):
            with open(self.plan, encoding="utf-8") as file:
                self.old, self.new, self.folders = json.load(file)
            os.unlink(self.plan)
            self.draft = f"{self.new}.draft"
            self.writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
            self.child = start_child(self.copy, in_background=True)

    def copy(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)
        copy_folders(self.old, self.new, self.scratch, self.folders, self.draft)

    def finish(self) -> None:
        if not self.folders:
            return
        child, self.child = self.child, None
        if not child or os.waitpid(child, 0)[1] != 0:
            self.copy()  # This raises the cause of the child's failure.
        while self.folders:
            os.unlink(self.new + self.folders[-1])
            os.rename(self.draft + self.folders[-1], self.new + self.folders.pop())
        shutil.rmtree(self.draft)
        sys.dont_write_bytecode = self.writes_no_bytecode


def make_virtualenv(folder: str, scratch: str, for_pip: bool) -> None:
    variables = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    if sys.prefix != sys.base_prefix:
        if linked := copy_folders(sys.prefix, folder, scratch, [""], folder, for_pip):
            with open(f"{scratch}/deferred.json", "w", encoding="utf-8") as file:
                json.dump([sys.prefix, folder, linked], file)
    elif importlib.util.find_spec("virtualenv"):
        flags = ["--no-periodic-update", "--system-site-packages", "--no-download"]
        command = [sys.executable, "-m", "virtualenv", "--app-data", f"{scratch}/app-data", *flags]
        subprocess.run([*command, "--quiet", folder], env=variables, check=True)
    else:  # virtualenv is missing, as in an image without ray[default].
        import venv

        venv.create(folder, system_site_packages=True, symlinks=True)


def main(folder: str, scratch: str, *flags: str) -> None:
    make_virtualenv(folder, scratch, "for-pip" in flags)
    with open(f"{scratch}/records.json", "w", encoding="utf-8") as file:
        json.dump(records_in(packages_of(folder)), file)


if __name__ == "__main__":
    sys.tracebacklimit = 0  # The user sees this output, and needs only the cause.
    main(*sys.argv[1:])
