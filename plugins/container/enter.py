"""A container's first process: python -c THIS FOLDER COMMAND...

It applies the launch's edits to the image's variables and becomes the command. The edits arrive
under names that mean nothing to podman, so that a job's PATH or LD_PRELOAD acts only in here.
"""

import os
import sys


def main(folder: str, *command: str) -> None:
    number = 0
    while (edit := os.environb.pop(b"RAYENV_E_K%d" % number, None)) is not None:
        kind, _, name = edit.partition(b" ")
        value = os.environb.pop(b"RAYENV_E_V%d" % number, b"")
        if kind == b"unset":
            os.environb.pop(name, None)
        elif kind == b"prepend" and os.environb.get(name):
            os.environb[name] = value + b":" + os.environb[name]
        else:
            os.environb[name] = value
        number += 1
    try:
        if folder:
            os.chdir(folder)
            os.environ["PWD"] = folder
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]} in the container: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
