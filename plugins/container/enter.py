"""A container's first process: python -c THIS FOLDER COMMAND...

Applies the launch's edits to the image's environment variables, then execs the command. The edits
arrive in numbered variables, so that a job's PATH or LD_PRELOAD does not affect podman itself.
"""

import os
import select
import signal
import sys


def end_with(owner: int) -> None:
    """Kills this process when the agent dies. The container outlives a killed `podman run`."""
    try:
        processes = [os.pidfd_open(owner), os.pidfd_open(command := os.getpid())]
    except (AttributeError, OSError):  # The image's Python or run_options may rule out pidfds.
        return
    if child := os.fork():
        os.waitpid(child, 0)
        return
    if os.fork() == 0:  # Fork twice, so that the watcher is not a child of the command.
        os.closerange(0, 3)
        if processes[1] not in select.select(processes, [], [])[0]:
            os.kill(-command if os.getpgrp() == command else command, signal.SIGKILL)
    os._exit(0)


def main(folder: str, *command: str) -> None:
    # Undo Python's startup: it ignores two signals, and edits os.environ if there is no locale.
    with open("/proc/self/environ", "rb") as file:
        variables = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if owner := variables.pop(b"RAYENV_E_OWNER", None):
        end_with(int(owner))
    count = 0
    while (edit := variables.pop(b"RAYENV_E_K%d" % count, None)) is not None:
        kind, _, name = edit.partition(b" ")
        value = variables.pop(b"RAYENV_E_V%d" % count, b"")
        if kind == b"unset":
            variables.pop(name, None)
        elif kind == b"prepend" and variables.get(name):
            variables[name] = value + b":" + variables[name]
        else:
            variables[name] = value
        count += 1
    try:
        if folder:
            os.chdir(folder)
            variables[b"PWD"] = os.fsencode(folder)
        os.execvpe(command[0], command, variables)
    except OSError as error:
        sys.exit(f"cannot run {command[0]} in the container: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
