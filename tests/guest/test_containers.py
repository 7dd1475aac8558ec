"""The container plugin with real podman, and no Ray."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.agent import SetupFailed
from support.common import from_folder, is_alive, make_wheel, make_zip, until
from support.guest import (
    NOBODY,
    cgroup_of,
    cgroups_of_node,
    in_guest,
    only_v2,
    sh,
    units,
    unprivileged_agent,
    with_manager,
)
from support.images import (
    IMAGE,
    LOOK,
    OLD_VENV,
    STAY,
    PythonWorker,
    containers,
    import_image,
    podman,
)

pytestmark = [in_guest, pytest.mark.usefixtures("image_id")]

DAEMON = """
import subprocess
print(subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid)
"""


def test_a_worker_runs_in_its_image_with_its_variables_and_any_plugins_paths(start_agent, folder):
    agent = start_agent({"RAY_FROM_NODE": "1", "NODE_ONLY": "1"})
    odd = {"ODD": 'it\'s "$HOME" ${X} `id`\n\\ é=*', "A B": "", "LD_PRELOAD": "/in/image.so"}
    env = {
        "image": {"name": IMAGE, "run_options": ["--env WINS=options", "-e", "COPY=$WINS"]},
        "env_vars": {**odd, "WINS": "job", "LANG": "C.UTF-8"},
        "working_dir": make_zip(folder / "app.zip", {"app.py": ""}),
        "first": {"mount": "/var/cache", "wrap": ["/usr/bin/env", "WRAPPED=inside"]},
    }
    worker = PythonWorker(agent, env, "import app, os; os.listdir('/var/cache')" + STAY)
    seen = worker.read()
    assert seen["image"] == IMAGE
    expected = {**odd, "WINS": "options", "COPY": "job", "WRAPPED": "inside", "FROM_IMAGE": "yes"}
    expected |= {"LC_CTYPE": None, "RAY_FROM_NODE": "1", "PYTHONPATH": seen["cwd"]}
    assert {name: seen["env"].get(name) for name in expected} == expected
    assert not [name for name in seen["env"] if name.startswith(("NODE_ONLY", "RAYENV_E"))]
    assert "LD_PRELOAD" not in worker.variables
    commands = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    assert "`id`" not in str(commands) + agent.all_logs()

    assert containers() == [f"rayenv-{agent.node_id[:8]}-{worker.id}"]
    worker.process.kill()
    until(lambda: not agent.workers())
    assert not is_alive(seen["pid"]) and containers() == []


def test_py_modules_and_uv_reach_a_worker_in_an_image(agent, folder):
    make_wheel(folder, "tool")
    modules = [
        make_zip(folder / "m.zip", {"zipped.py": ""}),
        make_wheel(folder, "wheeled").as_uri(),
    ]
    env = {"image": IMAGE, "py_modules": modules, "uv": from_folder(folder, "tool")}
    env["first"] = {"mount": str(folder)}
    worker = PythonWorker(agent, env, "import tool, wheeled, zipped" + LOOK)
    assert worker.read()["image"] == IMAGE


def test_image_uri_and_container_pull_and_inspect_an_image_once(agent, journal):
    import_image("localhost/saved")
    podman("save", "--quiet", "--format=oci-archive", "--output=/run/saved.tar", "localhost/saved")
    podman("rmi", "localhost/saved")
    source = "oci-archive:/run/saved.tar"
    envs = [{"image_uri": source}, {"container": {"image": source, "worker_path": "/w.py"}}]
    with ThreadPoolExecutor() as pool:
        list(pool.map(agent.create, envs))
    log = (agent.logs / "runtime_env_setup-01000000.log").read_text()
    assert log.count("pulling the image") == log.count("inspecting the image") == 1
    assert "Copying blob" in log
    worker = PythonWorker(agent, envs[0], LOOK)
    assert worker.read()["image"] == "localhost/saved"
    until(lambda: not agent.workers())
    agent.create_worker("w", {**envs[1], "first": {}})
    assert journal.wait_for(hook="wrap_worker")["detail"]["entrypoint"] == "/w.py"
    agent.call("DeleteForWorker", worker_id="w")

    agent.create({"image": {"name": source, "run_options": ["--pull=always"]}})
    assert agent.all_logs().count("pulling the image") == 2
    with pytest.raises(SetupFailed, match="localhost/none is not on this node"):
        agent.create({"image": {"name": "localhost/none", "run_options": ["--pull", "never"]}})


def test_a_missing_image_or_an_image_with_another_ray_or_python_is_refused(start_agent):
    import_image("localhost/old", OLD_VENV)
    agent = start_agent()
    with pytest.raises(SetupFailed, match="localhost/old has Ray 2.54.0, but the node runs"):
        agent.create({"image": "localhost/old"})
    with pytest.raises(SetupFailed, match="(?s)cannot pull the image oci-archive:/none.*no such"):
        agent.create({"image": "oci-archive:/none"})
    with pytest.raises(SetupFailed, match=r"has Python 3.[\d.]+, but the node runs 3.9.0"):
        start_agent(flags=["--python-version=3.9.0"]).create({"image": IMAGE})


def test_setup_commands_run_in_the_image_and_a_cancelled_commands_container_is_removed(
    agent, image_id
):
    read = ["/bin/sh", "-c", "/bin/cat /etc/image; echo $A"]
    agent.create({"image": IMAGE, "env_vars": {"A": "!"}, "first": {"run": read}})
    (env,) = agent.envs_in_use()
    assert (env.facts["output"], env.facts["platform"]) == (IMAGE + "!\n", image_id)

    stubborn = ["/bin/sh", "-c", f"trap '' TERM; echo $$ >{agent.folder}/pid; /bin/sleep 600"]
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.create, {"image": IMAGE, "first": {"run": stubborn}})
        pid = int(
            until(lambda: (agent.folder / "pid").exists() and (agent.folder / "pid").read_text())
        )
        agent.stop()
    assert not is_alive(pid) and containers() == []


def test_a_setup_container_ends_when_the_supervisor_and_the_host_are_killed(agent):
    file = agent.folder / "pid"
    with ThreadPoolExecutor() as pool:
        command = ["/bin/sh", "-c", f"/bin/sleep 600 & echo $! >{file}; wait"]
        pool.submit(agent.create, {"image": IMAGE, "first": {"run": command}})
        pid = int(until(lambda: file.exists() and file.read_text()))
        agent.kill_whole()
    until(lambda: not is_alive(pid) and containers() == [])


def check_limits(agent, prefix=(), **options):
    code = LOOK + f"while not os.path.exists('{agent.folder}/grow'): time.sleep(0.1)\n"
    env = {"image": IMAGE, "cgroup": {"memory": "128Mi", "cpu": 1.5}}
    worker = PythonWorker(agent, env, code + "b'x' * 2**28", prefix)
    seen = worker.read()
    agent.call("UpdateForWorker", worker_id=worker.id)
    facts = agent.workers()[worker.id].facts
    for controller in ("memory", "cpu"):
        assert Path(facts["cgroup"]).name in Path(cgroup_of(seen["pid"], controller)).parts
    assert "memory" in facts["cgroup.use"]
    (agent.folder / "grow").touch()
    assert worker.process.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL)
    until(lambda: not agent.workers())
    assert f"(pid {worker.process.pid}) was killed for lack of memory" in agent.all_logs()
    assert containers(prefix=prefix, **options) == []
    until(lambda: not cgroups_of_node(agent) and not units())
    return seen


def test_a_container_stays_within_its_workers_limits(manager, start_agent):
    check_limits(start_agent(**with_manager(manager)))


@only_v2
def test_a_rootless_container_has_limits_and_leaves_no_process_behind():
    # Python may be in root's home, so open its parent folders. Only the guest's copy changes.
    for folder in {*Path(sys.base_prefix).parents, *Path(sys.prefix).parents}:
        os.chmod(folder, folder.stat().st_mode | 0o005)
    sh("echo nobody:100000:65536 | tee /etc/subuid >/etc/subgid; install -d -o 65534 /run/nobody")
    sh("mkdir -p /dev/mqueue; mount -t mqueue none /dev/mqueue")  # The guest has no such mount.
    sh("systemctl restart user@65534.service")  # An earlier test may have restarted the bus.
    env = {"HOME": "/run/nobody", "XDG_RUNTIME_DIR": "/run/user/65534"}
    import_image(IMAGE, prefix=NOBODY, env=env)
    with unprivileged_agent(env) as agent:
        assert check_limits(agent, NOBODY, env=env)["uid"] == 65534
        # A worker with no limits has no cgroup whose removal would kill its children.
        env_with_rm = {"container": {"image": IMAGE, "run_options": ["--rm"]}}
        worker = PythonWorker(agent, env_with_rm, DAEMON + STAY, NOBODY)
        child, pid = worker.read(), worker.read()["pid"]
        worker.process.kill()
        until(lambda: not agent.workers())
        assert not is_alive(child)
        assert not is_alive(pid) and containers(prefix=NOBODY, env=env) == []
