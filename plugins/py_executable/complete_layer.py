"""Makes a layer a complete virtualenv, and then runs uv: LAYER/bin/python -I -S THIS [UV_ARG...].

uv sees only the packages in a virtualenv's own folder. So a layer's bin/uv runs this script, which
copies the base's files into the layer. Workers may be importing from the layer meanwhile.
"""

import csv
import fcntl
import filecmp
import glob
import os
import shutil
import sys

LAYER = os.path.dirname(os.path.realpath(__file__))
BASE = os.path.realpath(f"{LAYER}/.rayenv_base")
PTH_FILES = "lib/*/site-packages/*_rayenv_layer.pth"


def copy_file(source: str, target: str) -> None:
    """Also makes a script run the layer's Python, since the base may be evicted."""
    with open(source, "rb") as file:
        is_script = source.startswith(f"{BASE}/bin/") and file.read(2) == b"#!"
        text = b"#!" + file.read() if is_script else b""
    shutil.copy2(source, target)
    if is_script:
        with open(target, "wb") as copy:
            copy.write(text.replace(os.fsencode(BASE), os.fsencode(LAYER), 1))


def paths_in(folder: str, pattern: str) -> list[str]:
    return glob.glob(f"{glob.escape(folder)}/{pattern}")


def replaced_files() -> set[str]:
    """Returns the base's files of each package that pip has meanwhile installed in the layer."""

    def records(folder: str) -> dict[str, str]:
        paths = paths_in(folder, "lib/*/site-packages/*.dist-info")
        return {os.path.basename(path).partition("-")[0].lower(): path for path in paths}

    files, in_layer = set(), records(LAYER)
    for name, path in records(BASE).items():
        # An interrupted copy may have brought the base's own metadata.
        if name in in_layer and not filecmp.cmp(
            f"{path}/RECORD", f"{in_layer[name]}/RECORD", False
        ):
            with open(f"{path}/RECORD", newline="") as record:
                files |= {
                    os.path.normpath(f"{path}/../{row[0]}") for row in csv.reader(record) if row
                }
    # A folder is skipped too, unless it has a file of another package.
    folders = {os.path.dirname(path) for path in files}
    for folder in sorted(folders, key=len, reverse=True):
        entries = {f"{folder}/{name}" for name in os.listdir(folder) if name != "__pycache__"}
        files |= {folder} if entries <= files else set()
    return files


def copy_missing(source: str, target: str, skipped: set[str]) -> None:
    """Each missing file or folder appears at once, so that no import finds half a package."""
    draft = f"{LAYER}/.rayenv_draft"
    for name in set(os.listdir(source)) - {"__pycache__"}:
        old, new = f"{source}/{name}", f"{target}/{name}"
        if os.path.islink(old) or old in skipped:
            continue
        if os.path.islink(new) and os.readlink(new) == old:
            if os.path.isdir(new):
                os.unlink(new)
        elif os.path.lexists(new):
            if os.path.isdir(old):
                copy_missing(old, new, skipped)
            continue
        shutil.rmtree(draft, ignore_errors=True)
        os.mkdir(draft)
        if os.path.isdir(old):
            shutil.copytree(old, f"{draft}/{name}", copy_function=copy_file)
        else:
            copy_file(old, f"{draft}/{name}")
        os.rename(f"{draft}/{name}", new)
    shutil.rmtree(draft, ignore_errors=True)


def complete() -> None:
    if os.path.isdir(BASE):
        copy_missing(BASE, LAYER, replaced_files() | set(paths_in(BASE, PTH_FILES)))
    for path in paths_in(LAYER, "*") + paths_in(LAYER, "*/*"):
        if not os.path.exists(path):  # A link into a base that has been evicted.
            os.unlink(path)
    for path in paths_in(LAYER, PTH_FILES):
        os.unlink(path)
    if os.path.exists(f"{BASE}/bin/uv"):  # The project depends on uv itself.
        os.replace(shutil.copy2(f"{BASE}/bin/uv", f"{LAYER}/.rayenv_uv"), f"{LAYER}/bin/uv")
    os.unlink(f"{LAYER}/.rayenv_options")


def main() -> None:
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(f"{LAYER}/.rayenv_options"):
            complete()
    if sys.argv[1:] != ["--only-complete"]:
        own = f"{LAYER}/bin"
        path = [
            each
            for each in os.get_exec_path()
            if os.path.realpath(each) != own or os.path.exists(f"{BASE}/bin/uv")
        ]
        os.execv(shutil.which("uv", path=":".join(path)) or os.environ["UV"], ["uv", *sys.argv[1:]])


main()
