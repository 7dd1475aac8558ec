"""The launcher and the gRPC service give a Python worker the same command."""

import subprocess

import pytest

from support.common import SAMPLE_PLUGINS, small_python, write_files


@pytest.fixture
def agent(start_agent):
    plugin = {"RAY_RUNTIME_ENV_PLUGIN_SCRIPTED": "samples.Scripted", "RAYENV_WARM_START": "0"}
    return start_agent({"PYTHONPATH": str(SAMPLE_PLUGINS), **plugin})


def test_a_plugins_entry_point_takes_the_place_of_the_script(agent, folder):
    env = {"scripted": "context.override_worker_entrypoint = '/own.py'"}
    commands = {
        "worker.py --flag a.py": "/own.py --flag a.py",
        "-S -s worker.py": "-S -s /own.py",
        "-X dev -Wignore -uW error worker.py -c": "-X dev -Wignore -uW error /own.py -c",
        "--check-hash-based-pycs never -- -w.py": "--check-hash-based-pycs never -- /own.py",
        # These commands run no script, so they stay unchanged.
        "-c pass a.py": "-c pass a.py",
        "-um module a.py": "-um module a.py",
    }
    for number, (args, expected) in enumerate(commands.items()):
        launch = agent.create_worker(f"w{number}", env, args=args.split())
        assert list(launch.argv) == [str(small_python()), *expected.split()]


def test_the_launcher_runs_a_plugins_entry_point(agent, folder):
    # This interpreter prints its arguments.
    write_files(folder, {"python": 'echo "$@"'})
    edits = ["override_worker_entrypoint = '/own.py'", f"py_executable = 'sh {folder}/python'"]
    context = agent.create({"scripted": "\n".join(f"context.{edit}" for edit in edits)})
    command = [*agent.launcher, "true", "setup_worker.py", "-s", "worker.py", "--worker-id=w"]
    command.append(f"--serialized-runtime-env-context={context}")
    words = subprocess.check_output(command, text=True).split()
    assert words[0] == "-s" and words[1].endswith("_worker/entry.py")
    assert words[-2:] == ["/own.py", "--worker-id=w"]


def test_pwd_names_the_workers_folder(agent, folder):
    (folder / "link").symlink_to(folder)
    context = agent.create({"env_vars": {"A": "1"}})
    # The worker is awk, because a shell would correct PWD by itself.
    command = ["python", "setup_worker.py", "/usr/bin/awk", 'BEGIN { print ENVIRON["PWD"] }']
    command += ["--language=CPP", f"--serialized-runtime-env-context={context}"]
    cases = [({}, folder), ({"PWD": "/"}, folder), ({"PWD": f"{folder}/link"}, folder / "link")]
    for number, (variables, expected) in enumerate(cases):
        words = [*agent.launcher, *command, f"--ray_worker_id=w{number}"]
        output = subprocess.check_output(words, env=variables, cwd=folder, text=True)
        assert output == f"{expected}\n"
