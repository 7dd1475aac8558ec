"""Rewrites the raylet's command, so that it starts rayenv's agent and launcher."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import ray
import ray._private.function_manager
import ray._private.utils
import ray._raylet

from rayenv._attach import installed_plugins
from rayenv._errors import StartError
from rayenv._worker.reporter import CODE_LOADERS, GRANT_HOOKS

ROOT = Path(__file__).resolve().parents[1]
AGENT = ROOT / "bin" / "rayenv-agent"
LAUNCHER = ROOT / "bin" / "rayenv-launch"
OLDEST_RAY = (2, 54)
LONGEST_SOCKET_PATH = 107
PRESTART = "RAY_enable_worker_prestart"
CHECK_SECONDS = 120
LISTENING_FLAGS = ("--node-ip-address=", "--runtime-env-agent-port=")


def unsupported(cause: str) -> StartError:
    return StartError(
        f"rayenv cannot attach to Ray {ray.__version__}: {cause}\n"
        "hint: use a Ray that rayenv supports, or start the node with RAYENV=0"
    )


def ray_release() -> tuple[int, ...]:
    return tuple(int(part) for part in ray.__version__.split(".")[:2])


def check_ray() -> None:
    if ray_release() < OLDEST_RAY:
        raise unsupported("rayenv needs Ray {}.{} or later".format(*OLDEST_RAY))
    if not any(hasattr(ray._private.utils, name) for name in GRANT_HOOKS):
        raise unsupported("Ray's workers have no known hook that runs before user code")
    manager = ray._private.function_manager.FunctionActorManager
    if not all(hasattr(manager, name) for name in CODE_LOADERS):
        raise unsupported("Ray's workers load user code in an unknown way")
    if os.environ.get("RAY_ENABLE_K8S_TOKEN_AUTH", "").lower() in ("1", "true"):
        raise unsupported("rayenv cannot check Kubernetes tokens (RAY_ENABLE_K8S_TOKEN_AUTH)")


def has_token_auth() -> bool:
    """Token auth is off by default in Ray 2.54, and on in Ray 2.61."""
    return bool(ray._raylet.get_authentication_mode() != ray._raylet.AuthenticationMode.DISABLED)


def agent_flags(only_plugins: str | None) -> list[str]:
    flags = [
        f"--python={sys.executable}",
        f"--python-version={platform.python_version()}",
        f"--installed-plugins={installed_plugins.describe()}",
        f"--ray-version={ray.__version__}",
        f"--ray-jars-dir={Path(ray.__file__).parent / 'jars'}",
        "--ray-fields=" + ",".join(sorted(ray.runtime_env.RuntimeEnv.known_fields)),
    ]
    if has_token_auth():
        flags.append("--token-auth")
    if only_plugins is not None:
        flags.append(f"--runtime-env-plugins={only_plugins}")
    return flags


def check_agent(only_plugins: str | None, *flags: str) -> bool:
    """Has the agent load its configuration and plugins now, while the user can see an error.

    Returns whether the configuration has a list of preloads.
    """
    try:
        trial = subprocess.run(
            [str(AGENT), "--check", *agent_flags(only_plugins), *flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=CHECK_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise StartError(f"rayenv: the plugins did not load within {CHECK_SECONDS} s") from None
    except OSError as error:
        raise StartError(f"rayenv: cannot run {AGENT}: {error}\nhint: reinstall rayenv") from None
    message = trial.stderr.strip()
    if trial.returncode < 0:
        message += f"\nrayenv: the agent died of signal {-trial.returncode} while loading plugins"
    if trial.returncode != 0:
        raise StartError(message.strip())
    return "has preloads" in trial.stdout.splitlines()


def make_socket_dir(session_dir: str) -> str:
    """Returns a new private folder, beside Ray's own sockets if the path is short enough."""
    fits = len(os.fsencode(f"{session_dir}/env.12345678/launch")) <= LONGEST_SOCKET_PATH
    return tempfile.mkdtemp(prefix="env.", dir=session_dir if fits else "/tmp")


def rewrite_raylet(command: list[str], only_plugins: str | None) -> list[str]:
    """The raylet splits the agent and worker commands like a POSIX shell, but expands nothing."""
    flags = dict(arg.split("=", 1) for arg in command[1:] if "=" in arg)
    for needed in ("--session_dir", "--runtime_env_agent_command", "--python_worker_command"):
        if not flags.get(needed):
            raise unsupported(f"the raylet's command has no {needed}")
    _, first_flag, ray_flags = flags["--runtime_env_agent_command"].partition(" --node-id=")
    if not first_flag:
        raise unsupported("the flags of Ray's agent do not start with --node-id")
    worker_commands = [f"--{language}_worker_command" for language in ("python", "java", "cpp")]
    worker_commands = [name for name in worker_commands if flags.get(name)]
    for name in worker_commands:
        if not shlex.split(flags[name].replace("'", "_"))[1].endswith("setup_worker.py"):
            raise unsupported(f"{name} does not go through setup_worker.py")

    has_preloads = check_agent(
        only_plugins, *(flag for flag in ray_flags.split() if flag.startswith(LISTENING_FLAGS))
    )
    socket_dir = make_socket_dir(flags["--session_dir"])
    agent = shlex.join([str(AGENT), f"--socket-dir={socket_dir}", *agent_flags(only_plugins)])
    launcher = shlex.join([str(LAUNCHER), f"{socket_dir}/launch", str(ROOT / "_worker/entry.py")])
    new = {name: f"{launcher} {flags[name]}" for name in worker_commands}
    new["--runtime_env_agent_command"] = agent + first_flag + ray_flags
    # The raylet's first idle workers make the agent load the preloads. Without this setting, the
    # raylet starts those workers only when a driver connects.
    prefix = ["env", f"{PRESTART}=1"] if has_preloads and PRESTART not in os.environ else []
    return prefix + [
        f"{name}={new[name]}" if (name := arg.partition("=")[0]) in new else arg for arg in command
    ]
