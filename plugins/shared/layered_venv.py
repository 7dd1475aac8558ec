"""Make a virtualenv that also sees this interpreter's packages: python -c THIS FOLDER.

`--system-site-packages` is not enough: on a node that itself runs in a virtualenv, it skips the
very packages, Ray among them, that the workers need.
"""

import importlib.util
import os
import shlex
import site
import sys
import sysconfig
import venv
from pathlib import Path


def link_node_packages(folder: Path) -> None:
    candidates = {*site.getsitepackages(), site.getusersitepackages()}
    # addsitedir, unlike a plain path line, honours the .pth files of editable installs.
    calls = [f"site.addsitedir({ascii(path)})" for path in sys.path if path in candidates]
    (packages,) = folder.glob("lib/*/site-packages")
    # Last by name, so that the env's own .pth files come first on sys.path.
    (packages / "zzz_node_packages.pth").write_text("; ".join(["import site", *calls]) + "\n")


def write_command(path: Path, python: Path, source: bytes) -> None:
    # Valid as shell and as Python. A "#!" line would not take a long path, or one with a space.
    header = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
    path.write_bytes(os.fsencode(header) + source)
    path.chmod(0o755)


def copy_node_commands(commands: Path) -> None:
    """Make the commands of the node's virtualenv, such as `ray`, see the env's packages."""
    for command in Path(sysconfig.get_path("scripts")).iterdir():
        copy = commands / command.name
        if copy.exists() or not command.is_file() or not os.access(command, os.R_OK):
            continue
        with command.open("rb") as file:
            first_line = file.readline(4096)
            if not first_line.startswith(b"#!" + os.fsencode(command.parent / "python")):
                continue
            source = file.read()
        if b"__future__" in source:  # Which may follow only one string, the script's own.
            copy.write_bytes(b"#!" + os.fsencode(commands / "python") + b"\n" + source)
            copy.chmod(0o755)
        else:
            write_command(copy, commands / "python", source)


def main(folder: Path) -> None:
    node_has_pip = importlib.util.find_spec("pip") is not None
    venv.create(folder, symlinks=True, with_pip=not node_has_pip)
    link_node_packages(folder)
    commands = folder / "bin"
    if node_has_pip:
        run_pip = b"import runpy\nrunpy.run_module('pip', run_name='__main__')\n"
        for name in ("pip", "pip3"):
            write_command(commands / name, commands / "python", run_pip)
    if sys.prefix != sys.base_prefix:
        copy_node_commands(commands)
    # pip reads the settings of its own prefix, which is now this one.
    if (settings := Path(sys.prefix, "pip.conf")).is_file():
        (folder / "pip.conf").write_bytes(settings.read_bytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
