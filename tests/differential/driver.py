"""python driver.py CASES.json SEEN.json: records what a worker sees in each env, or the error."""

import hashlib
import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import ray

MODULES = ("tool", "dep", "pluggy", "greeter", "shadowed", "single", "package")
# The two agents lay out their folders differently.
STORED = r"/(?:runtime_resources|rayenv/store/v1)/([a-z_]+?)(?:_files)?"
STORED += r'/[^/:,")]+(?:/(?:[0-9a-f]{8}|\d{16})\b)?(?:/(?:modules|env)\b)?'


def files_in(folder):
    return {
        str(path.relative_to(folder)): (path.stat().st_mode & 0o777, path.read_text())
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def label(match):
    """Returns a label that replaces a stored folder's path.

    A project's label depends on its file names, so that the order of projects can be compared.
    """
    if match[1] not in ("working_dir", "py_modules"):
        return f"<{match[1]}>"
    names = sorted(set(os.listdir(match[0])) - {"__pycache__"})
    return f"<{match[1]} {hashlib.md5(str(names).encode()).hexdigest()[:6]}>"


def look():
    modules = {}
    for name in MODULES:
        try:
            module = importlib.import_module(name)
            modules[name] = (getattr(module, "VERSION", None), module.__file__)
        except ImportError:
            modules[name] = None
    seen = {
        "variables": dict(os.environ),
        "folder": os.getcwd(),
        "files": files_in("."),
        "import order": sys.path,
        "interpreter": (sys.executable, sys.prefix, sys.flags.optimize, sys.dont_write_bytecode),
        "modules": modules,
        "commands": {name: shutil.which(name) for name in ("python", "ray", "tool")},
    }
    session = re.escape(ray._private.worker._global_node.get_session_dir_path())
    stored = f"(?:{session}|{re.escape(str(Path.home()))}/.cache){STORED}"
    return json.loads(re.sub(session, "<session>", re.sub(stored, label, json.dumps(seen))))


def begin(case):
    task = ray.remote(num_cpus=0.5)(look).options(runtime_env=case["env"])
    if "parent" not in case:
        return task.remote()
    parent = ray.remote(num_cpus=0, runtime_env=case["parent"])(lambda: ray.get(task.remote()))
    return parent.remote()


def outcome(case):
    try:
        return ray.get(begin(case), timeout=180)
    except Exception as error:
        return {"error": type(error).__name__, "text": str(error)}


def main():
    cases = json.loads(Path(sys.argv[1]).read_text())
    seen = {}
    with ray.init("auto"):
        for name, case in cases.items():
            if "job" not in case:
                seen[name] = outcome(case)
    for name, case in cases.items():
        if "job" in case:
            with ray.init("auto", runtime_env=case["job"]):
                seen[name] = outcome(case)
    Path(sys.argv[2]).write_text(json.dumps(seen))


if __name__ == "__main__":
    main()
