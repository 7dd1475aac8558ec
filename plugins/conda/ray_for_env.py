"""Prints, as JSON, how a new conda env can get this Python's Ray: python -c THIS."""

import importlib.metadata
import importlib.util
import json
import os
import site
import sys


def requirements() -> list[str]:
    version = importlib.metadata.version("ray")
    if "dev" not in version:
        return [f"ray[default]=={version}"]
    # No index has this build. Ray knows the address of a nightly one.
    conda = importlib.import_module("ray._private.runtime_env.conda")
    wheel = conda.current_ray_pip_specifier()
    return [wheel, "ray[default]"] if wheel else []


def folders() -> list[str]:
    ray = importlib.util.find_spec("ray")
    assert ray is not None and ray.origin is not None
    packages = [path for path in sys.path if path in site.getsitepackages()]
    return [os.path.dirname(os.path.dirname(ray.origin)), *packages]


if __name__ == "__main__":
    print("\n" + json.dumps({"requirements": requirements(), "folders": folders()}))
