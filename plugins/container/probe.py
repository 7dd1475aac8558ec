"""Prints an image's Python and Ray versions and paths as a JSON line, without importing Ray."""

import importlib.util
import json
import os
import platform
import runpy
import sys


def main() -> None:
    found = {"python": sys.executable, "python_version": platform.python_version()}
    spec = importlib.util.find_spec("ray")
    if spec is not None and spec.origin is not None:
        ray = os.path.dirname(spec.origin)
        version_file = os.path.join(ray, "_version.py")
        has_file = os.path.exists(version_file)
        found["ray_version"] = runpy.run_path(version_file)["version"] if has_file else "before 2.8"
        found["worker"] = os.path.join(ray, "_private", "workers", "default_worker.py")
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main()
