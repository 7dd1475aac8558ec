"""`rayenv logs`, `rayenv doctor`, and what all commands have in common."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agent import JOB
from support.cluster import run
from support.common import COMMANDS, until

# These variables switch off two plugins. tests/guest/test_doctor.py covers real cgroups and podman.
NEITHER = {f"RAY_RUNTIME_ENV_PLUGIN_{name}": "off" for name in ("CGROUP", "CONTAINER")}
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-token"}


def test_every_command_has_help_with_an_example_and_refuses_unknown_flags():
    commands, seen = [[]], []
    while commands:
        words = commands.pop()
        seen.append(" ".join(words))
        result = run("rayenv", *words, "--help")
        assert result.returncode == 0 and "\x1b" not in result.stdout, words
        example = " ".join(result.stdout.partition("Example: ")[2].split())
        assert " ".join(["rayenv", *words]) in example, words
        assert run("rayenv", *words, "--nonsense").returncode == 2, words
        listed = result.stdout.partition("Subcommands:")[2]
        commands += [[*words, name] for name in re.findall(r"^  (\w+)", listed, re.MULTILINE)]
    assert {"start", "doctor", "cache prune", "plugin new"} < set(seen)


def says(text, gate="/"):
    script = f'exec >&2; echo "$0 $KEY"; until [ -e {gate} ]; do sleep 0.1; done; echo finished'
    return {"env_vars": {"KEY": "hunter2-hunter2"}, "first": {"run": ["sh", "-c", script, text]}}


def test_logs_follows_a_setup_to_its_end(agent, folder):
    agent.create(says("of another job"), job="02000000")
    command = ["rayenv", "logs", "--node-id", agent.node_id]
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.create, says("\x1b[2Jmine", folder / "gate"))
        try:
            (env,) = until(lambda: [e for e in agent.envs_in_use() if e.state == "building"])
            follower = subprocess.Popen(
                [COMMANDS / "rayenv", *command[1:], JOB], stdout=subprocess.PIPE, text=True
            )
            before = until(lambda: "mine ${KEY}" in (line := follower.stdout.readline()) and line)
            assert follower.poll() is None and "\x1b" not in before
        finally:
            (folder / "gate").touch()
    assert "finished" in follower.communicate()[0] and follower.returncode == 0

    for chosen, wanted in (
        ([JOB], [1, 0]),
        ([env.id[:6]], [1, 0]),
        (["02000000"], [0, 1]),
        ([], [1, 1]),
    ):
        output = run(*command, *chosen).stdout
        assert [output.count(f"{text} ${{KEY}}") for text in ("mine", "another job")] == wanted
    agent.create({"env_vars": {"A": "1"}})
    agent.create({"env_vars": {"A": "1"}}, job="03000000")
    until(lambda: "is already set up" in run(*command, "03000000").stdout)
    missing = run(*command, "ffffff")
    assert missing.returncode == 1 and "no setup for a job or an env 'ffffff'" in missing.stderr


def test_logs_with_follow_waits_for_setups_until_the_node_stops(agent):
    command = [COMMANDS / "rayenv", "logs", "-f", "--node-id", agent.node_id]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        for text in ("early", "late"):
            agent.create(says(text))
            assert any(f"{text} ${{KEY}}" in line for line in follower.stdout)
            agent.kill_host()
        agent.stop()
        assert follower.wait(60) == 0


def doctor(env):
    """Returns the exit code of `rayenv doctor`, and its findings that are not ok."""
    result = run("rayenv", "doctor", "--json", env=TOKEN | env)
    findings = json.loads(result.stdout)["findings"]
    assert all(bool(each["fix"]) == (each["result"] != "ok") for each in findings)
    return result.returncode, [each for each in findings if each["result"] != "ok"]


def test_doctor_passes_a_healthy_node():
    assert doctor(NEITHER) == (0, [])
    output = run("rayenv", "doctor", env=NEITHER).stdout
    for check in ("ray", "config", "store", "plugins"):
        assert re.search(rf"^ok +{check} ", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("env", "check", "text", "fix"),
    [
        ({"RAYENV": "maybe"}, "switch", "RAYENV cannot be 'maybe'", "1 or 0"),
        ({"RAYENV_CONFIG": "FOLDER/node.yaml"}, "config", "node.yaml:1: unknown key", "store_size"),
        ({"RAYENV_DASHBOARD": "70000"}, "config", "cannot be '70000'", "up to 65535"),
        (
            {"RAYENV_CACHE_DIR": "FOLDER/node.yaml/x"},
            "store",
            "Not a directory",
            "RAYENV_CACHE_DIR",
        ),
        ({"RAY_RUNTIME_ENV_PLUGIN_X": "FOLDER/x.so"}, "plugins", "x.so", "path of the built .so"),
        ({"RAYENV_DASHBOARD": "192.0.2.1:80"}, "dashboard", "cannot listen", "RAYENV_DASHBOARD"),
    ],
)
def test_doctor_reports_settings_that_would_stop_a_node(folder, env, check, text, fix):
    (folder / "node.yaml").write_text("store_sise: 1Gi")
    env = {name: value.replace("FOLDER", str(folder)) for name, value in env.items()}
    code, (finding,) = doctor(NEITHER | env)
    assert (code, finding["check"], finding["result"]) == (1, check, "error")
    assert text in finding["text"] and fix in finding["fix"]


@pytest.mark.parametrize(("version", "result"), [("2.53.0", "error"), ("2.99.0", "warning")])
def test_doctor_fails_an_older_ray_and_warns_of_a_newer_ray(folder, version, result):
    (folder / "sitecustomize.py").write_text(f"import ray; ray.__version__ = {version!r}")
    _, (finding,) = doctor(NEITHER | {"PYTHONPATH": str(folder)})
    assert (finding["check"], finding["result"]) == ("ray", result)
    assert version in finding["text"]


def test_doctor_only_warns_of_a_missing_token_podman_or_cgroup(folder):
    options = {"podman": [str(folder / "none")]}
    (folder / "node.yaml").write_text(json.dumps({"plugins": {"container": {"options": options}}}))
    env = {"RAYENV_CONFIG": str(folder / "node.yaml"), "RAY_AUTH_TOKEN": "", "HOME": str(folder)}
    code, (token, container, cgroup) = doctor(env)
    assert code == 0 and "ray get-auth-token --generate" in token["fix"]
    assert (container["check"], container["fix"]) == ("container", "install podman 4 or later")
    assert cgroup["check"] == "cgroup" and "Read-only file system" in cgroup["text"]
    assert "Delegate=yes" in cgroup["fix"]
