"""Runs the checks of `rayenv doctor` that need Python, and prints them as one line of JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator

from rayenv._errors import StartError

NEWEST_TESTED_RAY = (2, 61)


def finding(check: str, result: str, message: str) -> dict[str, str]:
    text, _, fix = message.partition("\nhint: ")
    return {"check": check, "result": result, "text": text, "fix": fix}


def examine_switch() -> Iterator[dict[str, str]]:
    is_hooked = "rayenv._switch" in sys.modules
    from rayenv import _switch

    try:
        _switch.is_on()
    except StartError as error:
        yield finding("switch", "error", str(error))
    if not is_hooked and os.environ.get("RAYENV") != "0":
        text = "Python does not read rayenv.pth, so RAYENV=1 has no effect"
        fix = "install rayenv in site-packages and not on PYTHONPATH, or use `rayenv start`"
        yield finding("switch", "warning", f"{text}\nhint: {fix}")


def examine_token() -> Iterator[dict[str, str]]:
    from ray import _raylet

    from rayenv._attach import raylet_command

    try:
        if (
            not raylet_command.has_token_auth()
            or _raylet.AuthenticationTokenLoader.instance().has_token()
        ):
            return
        text = "token auth is on and there is no token, so `rayenv start` would fail"
    except Exception as error:  # The exception's type differs between Ray's versions.
        text = f"cannot read Ray's token: {error}"
    fix = "run `ray get-auth-token --generate` for a head, or set RAY_AUTH_TOKEN to the cluster's"
    yield finding("token", "warning", f"{text}\nhint: {fix}")


def examine_ray() -> dict[str, str]:
    try:
        import ray

        from rayenv._attach import raylet_command

        raylet_command.check_ray()
    except ImportError as error:
        return finding("ray", "error", f"cannot import Ray: {error}\nhint: pip install ray")
    except StartError as error:
        return finding("ray", "error", str(error))
    text = f"Ray {ray.__version__}, in {sys.executable}"
    if raylet_command.ray_release() <= NEWEST_TESTED_RAY:
        return finding("ray", "ok", text)
    text += ", is newer than {}.{}, the last that rayenv was tested with".format(*NEWEST_TESTED_RAY)
    return finding("ray", "warning", f"{text}\nhint: try a job first, or upgrade rayenv")


if __name__ == "__main__":
    switch = list(examine_switch())
    # An invalid value is already reported, and must not break `import ray`.
    os.environ["RAYENV"] = "0"
    version = examine_ray()
    token = [] if version["result"] == "error" else list(examine_token())
    print("\n" + json.dumps([version, *token, *switch]))
