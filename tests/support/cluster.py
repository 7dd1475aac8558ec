"""Starts real Ray, in this process or from the command line."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.common import COMMANDS, is_alive, until

SMALL = {"num_cpus": 2, "include_dashboard": False, "object_store_memory": 100 * 2**20}
SMALL_FLAGS = ["--num-cpus=1", "--include-dashboard=false", "--object-store-memory=104857600"]


def run(*command, env=None, commands=COMMANDS, timeout=300, prefix=(), **options):
    """Runs one of the virtualenv's commands."""
    return subprocess.run(
        [*prefix, commands / command[0], *command[1:]],
        env={**os.environ, **(env or {})},
        text=True,
        capture_output=True,
        timeout=timeout,
        **options,
    )


def report(*command):
    result = run("rayenv", *command, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def run_driver(code, env=None, before="", init=None, **options):
    """Runs a script that starts its own node, and returns the text that it passes to answer().

    The script's stdout cannot carry the answer, since Ray may print there at any moment.
    """
    settings = {**SMALL, **(init or {})}
    with tempfile.NamedTemporaryFile("r") as answer:
        script = [
            before,
            f"def answer(*words):\n with open({answer.name!r}, 'w') as f: print(*words, file=f)",
            f"import ray; ray.init(address='local', **{settings!r})",
            code,
        ]
        result = run("python", "-c", "\n".join(script), env=env, **options)
        assert result.returncode == 0, result.stderr
        return answer.read().strip()


def processes_under(folder):
    """Returns the live processes that name the folder in their arguments."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(folder) in " ".join(process.info["cmdline"] or []) and is_alive(process.pid)
    ]


def has_agent(folder):
    """Returns whether a live agent names the folder in its arguments or variables."""
    for process in psutil.process_iter(["name"]):
        if process.info["name"] == "rayenv-agent":
            with contextlib.suppress(psutil.Error):
                if str(folder) in " ".join([*process.cmdline(), *process.environ().values()]):
                    return True
    return False


def make_token():
    """Returns the auth token, creating it if needed. Ray 2.61 needs a token by default.

    `ray start` does not create the token.
    """
    token = Path.home() / ".ray/auth_token"
    if not token.exists():
        token.parent.mkdir(exist_ok=True)
        token.write_text("a-token")
    return token.read_text().strip()


@contextlib.contextmanager
def head(folder, *flags, command="rayenv", env=None, port=6379, **options):
    """Yields the result of `COMMAND start --head`, then stops the head and any joined nodes."""

    def parts():
        # The arguments of Ray Client's proxy name no folder. A proxy that was left alive would
        # share the next head's port.
        proxy = f"ray.util.client.server --address=127.0.0.1:{port} "
        return processes_under(folder) + processes_under(proxy)

    make_token()
    try:
        yield run(
            command,
            "start",
            "--head",
            f"--port={port}",
            f"--temp-dir={folder}",
            *SMALL_FLAGS,
            *flags,
            env=env,
            **options,
        )
    finally:
        descendants = []
        for process in parts():
            with contextlib.suppress(psutil.NoSuchProcess):
                descendants += process.children(recursive=True)
                if process.name() != "rayenv-agent":  # The agent must exit by itself.
                    for doomed in [process, *process.children()]:
                        doomed.kill()
        until(lambda: not parts())
        for process in descendants:  # The dashboard's modules, for example, write to the folder.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(is_alive(process.pid) for process in descendants))


def join(address, folder, env=None, **settings):
    """Adds a node, and returns its id. `ray start --address` needs a non-loopback address."""
    script = f"""
import json, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
settings = RayParams(
    gcs_address={address!r}, node_ip_address="127.0.0.1", temp_dir={str(folder)!r}, num_cpus=1,
    object_store_memory=100 * 2**20, min_worker_port=0, max_worker_port=0,
    dashboard_agent_listen_port=0, **{settings!r},
)
node = Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
open(sys.argv[1], "w").write(node.node_id)"""
    with tempfile.NamedTemporaryFile("r") as answer:
        command = [sys.executable, "-c", script, answer.name]
        subprocess.run(command, env={**os.environ, **(env or {})}, check=True)
        node_id = answer.read()
    until(lambda: run("rayenv", "info", "--node-id", node_id).returncode == 0)
    return node_id


def logs_of(context):
    return Path(context.address_info["session_dir"]) / "logs"


# A script for run_driver(). It answers with the names of rayenv's plugins, or with "stock".
WHICH_AGENT = f"""
import json, psutil, subprocess
assert ray.get(ray.remote(lambda: 1).options(runtime_env={{"env_vars": {{"A": "1"}}}}).remote())
node = ray.get_runtime_context().get_node_id()
command = [{sys.executable!r}, "-m", "rayenv", "status", "--json", "--node-id", node]
status = subprocess.run(command, capture_output=True).stdout
if status:
    answer(",".join(plugin["name"] for plugin in json.loads(status)["plugins"]))
else:
    (raylet,) = [child for child in psutil.Process().children() if child.name() == "raylet"]
    answer("changed" if "/bin/rayenv-" in " ".join(raylet.cmdline()) else "stock")
"""
