"""Shows what `uv run` gives its Python: python -I -S -c THIS FOLDER.

The script prints the interpreter, the current folder and each variable, with a NUL after each. uv
deletes its temporary virtualenvs when the script ends, so the script moves them to any FOLDER.
"""

import os
import sys


def replace_all(text: bytes, moves: dict[bytes, bytes]) -> bytes:
    for old, new in moves.items():
        text = text.replace(old, new)
    return text


def is_temporary(root: bytes) -> bool:
    """Recognizes a temporary virtualenv that uv, the parent process, has added to PATH."""
    with open(f"/proc/{os.getppid()}/environ", "rb") as file:
        is_new = root not in file.read()
    in_cache = os.path.basename(os.path.dirname(root)).startswith((b"builds-v", b"archive-v"))
    return is_new and in_cache and b"/.tmp" in root and os.path.exists(root + b"/pyvenv.cfg")


def move_temporary_virtualenvs(folder: bytes) -> dict[bytes, bytes]:
    """Returns the new path of each virtualenv, by its old path."""
    import glob
    import shutil

    roots = dict.fromkeys(map(os.path.dirname, os.environb[b"PATH"].split(b":")))
    temporary = [root for root in roots if is_temporary(root)]
    moves = {root: b"%s/%d" % (folder, number) for number, root in enumerate(temporary)}
    for old, new in moves.items():
        shutil.move(os.fsdecode(old), os.fsdecode(new))
        for pattern in (b"/bin/*", b"/pyvenv.cfg", b"/lib/*/site-packages/*.pth"):
            for path in glob.glob(glob.escape(new) + pattern):
                if os.path.isfile(path) and not os.path.islink(path):
                    correct_paths(path, moves)
    return moves


def correct_paths(path: bytes, moves: dict[bytes, bytes]) -> None:
    with open(path, "rb") as file:
        text = file.read()
    if b"\0" not in text and (corrected := replace_all(text, moves)) != text:
        mode = os.stat(path).st_mode
        os.unlink(path)  # The file may be a hard link to uv's cache.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(corrected)


def main() -> None:
    with open("/proc/self/environ", "rb") as file:  # Python may have added LC_CTYPE to os.environ.
        answer = b"\0".join([os.fsencode(sys.executable), os.getcwdb(), file.read()])
    moves = move_temporary_virtualenvs(os.fsencode(sys.argv[1])) if sys.argv[1] else {}
    sys.stdout.buffer.write(replace_all(answer, moves))


main()
