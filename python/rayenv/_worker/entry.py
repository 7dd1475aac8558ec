"""Runs Ray's worker script, and keeps the agent informed.

    python _worker/entry.py SOCKET {job|grants[,tasks][,puts]} default_worker.py ARG...

With JSON in place of the mode, the process is a template instead. This script needs only the
standard library and Ray, so it also runs where rayenv is not installed.
agent/launch/messages.h defines the messages.
"""

from __future__ import annotations

import os
import sys

FOLDER = os.path.dirname(os.path.realpath(__file__))
if __name__ == "__main__":
    # Python, or a wrapper such as cProfile, put this folder where Ray's folder belongs.
    RAYS_FOLDER = os.path.dirname(os.path.realpath(sys.argv[3]))
    sys.path[:] = [RAYS_FOLDER if os.path.realpath(path) == FOLDER else path for path in sys.path]

import importlib.machinery
import json
import types
from typing import Any

THIS_MODULE = sys.modules[__name__]  # Keeps this module alive once Ray's script is __main__.


def sibling(name: str) -> Any:
    """Imports a module from this script's folder. The agent copies the folder's files together."""
    if "_rayenv" not in sys.modules:
        sys.modules["_rayenv"] = types.ModuleType("_rayenv")
        sys.modules["_rayenv"].__path__ = [FOLDER]
    return importlib.import_module(f"_rayenv.{name}")


def replace_main_module(path: str) -> dict[str, Any]:
    """Creates the __main__ that Python would create for the script, and returns its globals."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update({name: value for name, value in globals().items() if name[:2] == "__"})
    if "__annotations__" in vars(module):
        module.__annotations__ = {}
    module.__file__ = path
    module.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    module.__doc__ = None
    return vars(module)


def main() -> None:
    socket_path, mode = sys.argv[1:3]
    sibling("ray_script").set_arguments(sys.argv[3:])
    if mode.startswith("{"):
        start = sibling("template").serve_forks(socket_path, json.loads(mode))
    else:
        start = sibling("plain").PlainStart(socket_path, mode)
    try:
        script = start.prepare()
        exec(script, replace_main_module(script.co_filename))
    except BaseException:
        start.on_error()
        raise
    finally:
        start.on_exit()


if __name__ == "__main__":
    main()
