"""Each way to switch rayenv and its plugins on and off, and a node's start and stop."""

import json
import socket
import subprocess

import psutil
import pytest

from support.cluster import SMALL, WHICH_AGENT, head, processes_under, report, run, run_driver
from support.common import BUILT, COMMANDS, make_wheel, require, until
from support.servers import make_certificate

RAYS_FIELDS = "uv,pip,conda,py_modules,py_executable,java_jars,nsight,rocprof_sys"
BUNDLED = f"env_vars,container,working_dir,{RAYS_FIELDS},cgroup"
PLUGIN = "RAY_RUNTIME_ENV_PLUGIN_"


def names(listing):
    return ",".join(plugin["name"] for plugin in listing["plugins"])


@pytest.mark.parametrize(
    ("env", "before", "agent"),
    [
        ({}, "", "stock"),
        ({"RAYENV": "1"}, "", BUNDLED),
        ({}, "import rayenv; rayenv.enable()", BUNDLED),
        (
            {},
            f"import os, ray; os.environ['{PLUGIN}CGROUP'] = 'off'",
            BUNDLED.removesuffix(",cgroup"),
        ),
        ({PLUGIN + "PIP": "on", "RAYENV": "0"}, "", "stock"),
        ({PLUGIN + "SCHEMAS": "/no/schemas"}, "", "stock"),
    ],
    ids=["off", "variable", "enable", "plugin variable", "RAYENV=0 wins", "Ray's variable"],
)
def test_variables_and_enable_choose_the_agent_and_plugins_of_a_scripts_node(env, before, agent):
    assert run_driver(WHICH_AGENT, env, before) == agent


def test_ray_start_loads_a_plugin_by_path_and_ray_stop_runs_its_deletes(folder, journal):
    with head(folder, command="ray", env=journal.variables()) as start:
        assert start.returncode == 0, start.stderr
        assert (
            names(report("plugins"))
            == f"env_vars,container,working_dir,first,second,{RAYS_FIELDS},cgroup,last"
        )
        code = """if True:
            import ray
            class Kept: pass
            options = {"lifetime": "detached", "runtime_env": {"first": {}}}
            ray.init("127.0.0.1:6379")
            ray.get(ray.remote(**options)(Kept).remote().__ray_ready__.remote())"""
        assert run("python", "-c", code).returncode == 0
        assert journal.calls(hook="delete_for_worker") == []
        run("ray", "stop", "--grace-period=3")
        journal.wait_for(hook="delete_for_worker")
        until(lambda: not processes_under(folder))


def test_rayenv_start_selects_plugins_and_commands_need_an_address_among_several_nodes(folder):
    nothing = run("rayenv", "status")
    assert (nothing.returncode, "no Ray node with rayenv" in nothing.stderr) == (1, True)
    assert names(report("plugins")) == BUNDLED

    with head(folder / "a", "--runtime-env-plugins", "pip,env_vars") as start:
        assert start.returncode == 0, start.stderr
        assert names(report("status")) == "env_vars,pip"
        ports = ["--dashboard-agent-listen-port=0", "--ray-client-server-port=10002"]
        with head(
            folder / "b", *ports, "--min-worker-port=30000", "--max-worker-port=31000", port=6380
        ) as start:
            assert start.returncode == 0, start.stderr
            both = run("rayenv", "status")
            assert both.returncode == 1
            assert ":6379" in both.stderr and ":6380" in both.stderr
            assert names(report("plugins", "--address", "localhost:6380")) == BUNDLED


def write(path, text):
    path.write_text(text)
    return str(path)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        (PLUGIN + "MINE", "/no/mine.so", "PLUGIN_MINE: cannot load the plugin /no/mine.so: cannot"),
        (PLUGIN + "FUTURE", BUILT / "future.so", "ABI 7.3, and this rayenv has ABI 1.3"),
        ("RAYENV_CONFIG", "\nlog_levl: info", "node.yaml:2: unknown key 'log_levl'"),
        ("RAYENV", "maybe", "RAYENV cannot be 'maybe'"),
    ],
    ids=["missing .so", "wrong ABI", "unknown key", "bad switch"],
)
def test_ray_start_prints_a_configuration_error_and_starts_nothing(
    folder, variable, value, message
):
    value = write(folder / "node.yaml", value) if variable == "RAYENV_CONFIG" else str(value)
    with head(folder, command="ray", env={"RAYENV": "1", variable: value}) as start:
        assert start.returncode == 1
        assert message in start.stderr
        assert "Traceback" not in start.stderr
        assert processes_under(folder) == []


@pytest.mark.parametrize("setting", ["--runtime-env-agent-port", "RAYENV_DASHBOARD"])
def test_a_port_in_use_fails_the_start_with_a_message_and_leaves_no_process(folder, setting):
    """GCS, Ray's dashboard and Ray Client's proxy are already running when the start fails."""
    mark = {"STARTED_FOR": str(folder)}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags, env = ([f"{setting}={port}"], {}) if "--" in setting else ([], {setting: str(port)})
        with head(folder, "--include-dashboard=true", *flags, env=env | mark) as start:
            assert start.returncode == 1
            assert f"port {port}: Address already in use" in start.stderr
            assert setting in start.stderr
            everyone = psutil.process_iter(["environ", "cmdline"])
            left = [
                each for each in everyone if mark.items() <= (each.info["environ"] or {}).items()
            ]
            assert left + processes_under(folder) == []


def test_a_refused_node_leaves_an_earlier_node_of_the_same_script_running(folder):
    code = """if True:
        import os, psutil, pytest, ray, rayenv
        from ray.cluster_utils import Cluster
        cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
        before = {child.pid for child in psutil.Process().children()}
        os.environ["RAYENV"] = "maybe"
        with pytest.raises(rayenv.StartError):
            cluster.add_node()
        assert {child.pid for child in psutil.Process().children()} == before
        assert cluster.head_node.remaining_processes_alive()
        cluster.shutdown()"""
    result = run("python", "-c", code, env={"RAYENV": "1", "RAY_TMPDIR": str(folder)})
    assert result.returncode == 0, result.stderr


def test_a_refused_ray_init_leaves_no_child_process_or_gcs_client(folder):
    code = """if True:
        import os, socket, psutil, pytest, ray, rayenv
        from ray.experimental.internal_kv import _internal_kv_initialized
        taken = socket.create_server(("127.0.0.1", 0))
        os.environ["RAYENV_DASHBOARD"] = str(taken.getsockname()[1])
        with pytest.raises(rayenv.StartError, match="Address already in use"):
            ray.init(address="local", include_dashboard=False)
        assert psutil.Process().children() == []
        assert not _internal_kv_initialized()"""
    result = run("python", "-c", code, env={"RAYENV": "1", "RAY_TMPDIR": str(folder)})
    assert result.returncode == 0, result.stderr


def test_ray_init_raises_start_error_for_an_unknown_plugin():
    result = run("python", "-c", "import ray; ray.init()", env={PLUGIN + "PIPP": "on"})
    assert "rayenv.StartError" in result.stderr
    assert "did you mean 'pip'?" in result.stderr


def test_the_error_for_an_unsupported_ray_names_the_ray_version():
    code = """if True:
        import ray, rayenv._worker.reporter as reporter
        for name in reporter.GRANT_HOOKS:
            vars(ray._private.utils).pop(name, None)
        print(ray.__version__)
        ray.init()"""
    result = run("python", "-c", code, env={"RAYENV": "1"})
    assert f"cannot attach to Ray {result.stdout.strip()}" in result.stderr


LOOK = """
import gc, json, os, signal, sys
def look():
    main = sys.modules["__main__"].__file__
    volatile = ("RAY_RAYLET_PID", "RAY_JOB_ID", "RAYENV", "_", "SHLVL", "PWD", "OLDPWD")
    variables = {name: value for name, value in os.environ.items() if name not in volatile}
    blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    flags = [arg.split("=")[0] for arg in sys.argv]
    collector = gc.isenabled(), gc.get_freeze_count()
    return main, flags, sys.path, sys.executable, os.getcwd(), blocked, collector, variables
envs = [None, {"env_vars": {"A": "${HOME}/a${UNSET}", "B": "$A", "PYTHONPATH": "/mine"}}]
tasks = [ray.remote(look).options(runtime_env=env).remote() for env in envs]
answer(json.dumps(ray.get(tasks)))
"""


def test_plain_workers_see_what_they_see_under_stock_ray():
    nodes = [{"RAYENV": switch, "RAYENV_WARM_START": "0"} for switch in "01"]
    stock, ours = (json.loads(run_driver(LOOK, variables)) for variables in nodes)
    assert ours == stock


SPILL = """
objects = [ray.put(bytes([i]) * 30 * 2**20) for i in range(6)]
answer([ray.get(item)[0] for item in objects])
"""


def test_prestarted_and_spill_workers_start_and_get_the_hooks_of_every_worker_plugins(
    folder, journal
):
    config = {"plugins": {"first": {"options": {"every_worker": True}}}}
    env = {**journal.variables(), "RAYENV_CONFIG": write(folder / "c.json", json.dumps(config))}
    code = "assert ray.get(ray.remote(lambda: 1).remote())" + SPILL
    for variables in ({"RAYENV": "1"}, env):
        assert run_driver(code, variables) == "[0, 1, 2, 3, 4, 5]"
    created = journal.entries(hook="create_for_worker")
    assert {(entry["detail"], entry["job"]) for entry in created} >= {
        ("worker", ""),
        ("spill", ""),
        ("restore", ""),
    }
    assert journal.wait_for(hook="update_for_worker")["job"] == "01000000"
    until(lambda: len(journal.calls(hook="delete_for_worker")) == len(created))


def test_the_agent_fetches_a_package_from_gcs_with_token_auth_and_tls(folder):
    certificate, key = make_certificate(folder)
    (folder / "project").mkdir()
    (folder / "project/file").write_text("fetched")
    env = {"RAYENV": "1", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-token", "RAY_USE_TLS": "1"}
    env["RAY_TLS_SERVER_KEY"] = str(key)
    env["RAY_TLS_CA_CERT"] = env["RAY_TLS_SERVER_CERT"] = str(certificate)
    code = "answer(ray.get(ray.remote(lambda: open('file').read()).remote()))"
    init = {"runtime_env": {"working_dir": str(folder / "project")}}
    assert run_driver(code, env, init=init) == "fetched"


def test_a_worker_that_cannot_reach_the_agent_fails_its_actor():
    code = """
import glob, os
(socket,) = glob.glob(ray._private.worker._global_node.get_session_dir_path() + "/env.*/launch")
os.unlink(socket)
class Actor: pass
actor = ray.remote(runtime_env={"env_vars": {"A": "1"}})(Actor).remote()
try:
    ray.get(actor.__ray_ready__.remote(), timeout=45)
except ray.exceptions.ActorDiedError as error:
    answer("the rayenv agent did not answer" in str(error))
"""
    assert run_driver(code, {"RAYENV": "1"}, init={"log_to_driver": False}) == "True"


def test_a_worker_slower_than_the_raylets_timeout_is_reported_to_the_driver(folder):
    (folder / "sitecustomize.py").write_text("import time; time.sleep(600)")
    code = f"""
import threading
told = threading.Event()
def note(batch, *args, **kwargs):
    if "longer than Ray's worker_register_timeout_seconds" in "".join(batch["lines"]):
        told.set()
ray._private.worker.print_to_stdstream = note
task = ray.remote(lambda: 1).options(runtime_env={{"env_vars": {{"PYTHONPATH": "{folder}"}}}})
waiting = task.remote()
answer(told.wait(120))
"""
    init = {"_system_config": {"worker_register_timeout_seconds": 5}}
    assert run_driver(code, {"RAYENV": "1"}, init=init) == "True"


@pytest.fixture
def ipv6():
    """An address on the tests' own loopback. Ray would turn ::1 into 127.0.0.1."""
    address = ["fd00::1/128", "dev", "lo"]
    added = subprocess.run(["ip", "address", "add", *address, "nodad"])
    require(added.returncode == 0, "this kernel has no IPv6")
    yield "fd00::1"
    subprocess.run(["ip", "address", "delete", *address], check=True)


def test_a_node_works_on_ipv6_with_logs_on_stderr(folder, ipv6):
    (folder / "project").mkdir()
    (folder / "project/file").write_text("fetched")
    code = f"""if True:
        import ray, subprocess
        env = {{"working_dir": "project"}}
        ray.init("local", _node_ip_address="{ipv6}", runtime_env=env, **{SMALL})
        assert ray.get(ray.remote(lambda: open("file").read()).remote()) == "fetched"
        address = ray.get_runtime_context().gcs_address
        subprocess.run(["rayenv", "status", "--address", address], check=True)"""
    env = {"RAYENV": "1", "RAY_LOG_TO_STDERR": "1", "RAY_TMPDIR": str(folder)}
    result = run("python", "-c", code, env=env, cwd=folder)
    assert result.returncode == 0, result.stderr[-5000:]
    assert f" of [{ipv6}]:" in result.stdout
    assert "rayenv -- setting up env" in result.stderr
    assert list(folder.rglob("runtime_env_*.log")) == []


def test_workers_of_a_driver_under_uv_run_get_its_packages_and_the_hooks(folder, journal):
    make_wheel(folder / "wheels", "tool")
    (folder / "project").mkdir()
    (folder / "project/main.py").write_text(
        f"""if True:
        import os, psutil, ray
        def look():
            import tool
            return tool.VERSION, os.listdir(), psutil.Process().parent().name(), os.environ["B"]
        ray.init("local", runtime_env={{"first": {{"worker_env": {{"B": "hook"}}}}}}, **{SMALL})
        seen = ray.get(ray.remote(look).remote())
        assert seen == ("1.0", ["main.py"], "rayenv-template", "hook"), seen"""
    )
    flags = ["--no-project", "--offline", f"--python={COMMANDS}/python", f"-f={folder}/wheels"]
    options = {"env": journal.variables(), "cwd": folder / "project"}
    result = run("uv", "run", *flags, "--with", "tool", "main.py", **options)
    assert result.returncode == 0, result.stderr
    journal.wait_for(hook="update_for_worker")
    journal.wait_for(hook="delete_for_worker")
