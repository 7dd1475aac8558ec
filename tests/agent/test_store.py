"""What outlasts a node, what is shared, and what one job's writes do to the next."""

import contextlib
import os
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.agent import SetupFailed
from support.common import from_folder, make_wheel, make_zip, until

WORKING_DIR = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
LOOK = "import sys, tool; print(tool.VERSION, sys.prefix)"
INSTALLERS = pytest.mark.parametrize("field", ["pip", "uv"])


@INSTALLERS
def test_a_new_cluster_reuses_what_is_pinned_and_resolves_the_rest(start_agent, web, folder, field):
    index = "--index-url " + web.publish(make_wheel(folder, "tool"))
    pinned, loose = {field: [index, "tool==1.0"]}, {field: [index, "tool"]}
    first = start_agent()
    seen = [first.job(env, LOOK) for env in (pinned, loose)]
    web.publish(make_wheel(folder, "tool", "2.0"))
    assert first.job(loose, LOOK) == seen[1]
    first.stop()

    web.requests.clear()
    web.checks.clear()
    later = start_agent({"HOME": str(folder), "TMPDIR": str(folder), "UNRELATED": "1"})
    assert later.job(pinned, LOOK) == seen[0]
    assert web.requests + web.checks == []
    assert later.job(loose, LOOK).startswith("2.0 ")


def test_agents_build_once_and_take_over_from_one_that_was_killed(start_agent, web, folder):
    env = {"pip": ["--index-url " + web.publish(make_wheel(folder, "tool")), "tool==1.0"]}
    page, release = web.files["/simple/tool/"], threading.Event()
    web.files["/simple/tool/"] = lambda: release.wait() and page
    doomed, *others = (start_agent() for _ in range(3))
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.create, env)
        until(lambda: web.requests)
        (half,) = doomed.stored("pip")
        waiting = [pool.submit(agent.job, env, LOOK) for agent in others]
        until(lambda: all(agent.envs_in_use() for agent in others))
        children = psutil.Process(doomed.host_pid).children(recursive=True)
        doomed.kill_whole()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        release.set()
        assert waiting[0].result() == waiting[1].result()
    assert web.downloads() == ["tool-1.0-py3-none-any.whl"]
    until(lambda: not half.exists())


def test_what_another_agents_worker_uses_is_never_evicted(start_agent, folder):
    used, unused = (make_zip(folder / f"{name}.zip", {"file": name}) for name in ("used", "unused"))
    roomy, tight = start_agent(), start_agent(config={"store_size": 1})
    with roomy.running_job({"working_dir": used}, "import os; print(os.getcwd())") as place:
        tight.job({"working_dir": unused}, "")
        until(lambda: tight.stored() == [Path(place)])
        assert Path(place, "file").read_text() == "used"


def test_writes_to_a_working_dir_stay_with_their_job(start_agent, web, folder):
    make_zip(folder / "a.zip", {"app.py": "GOOD = 1"})
    web.files["/a.zip"] = (folder / "a.zip").read_bytes()
    env, agent = {"working_dir": f"{web.http}/a.zip"}, start_agent()
    look = "import app, os; print(app.GOOD, os.path.exists('result'))"
    spoil = "open('app.py', 'w').write('GOOD = 0'); open('result', 'w')"
    with agent.running_job(env, spoil):
        with agent.running_job(env, look) as seen:
            assert seen == "1 False"
        agent.python(env, spoil)
        assert agent.python(env, look) == "0 True"  # A job's workers share one folder, as in Ray.
    agent.stop()
    assert start_agent().job(env, look) == "1 False"
    assert len(web.requests) == 1


@INSTALLERS
def test_a_write_to_an_installed_file_reaches_no_later_job(agent, folder, field):
    for name in ("tool", "second", "third"):
        make_wheel(folder / "wheels", name)
    envs = [
        {field: from_folder(folder / "wheels", "tool==1.0", *more)}
        for more in ([], ["second==1.0"], ["third==1.0"])
    ]
    where = "import os, tool; print(os.stat(tool.__file__).st_ino)"
    assert agent.job(envs[0], where) == agent.job(envs[1], where)
    agent.job(envs[0], "import tool; open(tool.__file__, 'r+').write(\"VERSION = '6.6'\")")
    assert [agent.job(env, LOOK).split()[0] for env in reversed(envs)] == ["1.0"] * 3


def test_a_code_edit_reuses_the_install_and_a_rebuilt_wheel_does_not(agent, folder):
    def run(code, build):
        files = {
            "r.txt": "--no-index\n-f wheels\ntool==1.0\n",
            "wheels/tool-1.0-py3-none-any.whl": make_wheel(
                folder, "tool", build=build
            ).read_bytes(),
            "main.py": code,
        }
        env = {"working_dir": make_zip(folder / "a.zip", files), "pip": [f"-r {WORKING_DIR}/r.txt"]}
        return agent.job(env, "import sys, tool; print(tool.BUILD, sys.prefix)")

    assert run("one", "a") == run("two", "a")
    assert run("two", "b").startswith("b ")


def test_a_change_in_the_nodes_packages_makes_a_new_install(start_agent, folder):
    make_wheel(folder / "wheels", "tool", requires=["dep"])
    make_wheel(folder / "wheels", "dep", "2.0")
    zipfile.ZipFile(make_wheel(folder, "dep")).extractall(folder / "site")
    agent = start_agent({"PYTHONPATH": f"{folder}/site"})
    env = {"pip": from_folder(folder / "wheels", "tool==1.0")}
    assert agent.job(env, "import dep; print(dep.VERSION)") == "1.0"
    os.rename(folder / "site", folder / "uninstalled")
    assert agent.job(env, "import dep; print(dep.VERSION)") == "2.0"


@pytest.mark.parametrize("field", ["pip", "uv", "py_modules"])
def test_a_wheel_that_is_replaced_at_its_url_is_installed_again(agent, web, folder, field):
    name = "/tool-1.0-py3-none-any.whl"
    for build in ("old", "new"):
        web.files[name] = make_wheel(folder, "tool", build=build).read_bytes()
        assert agent.job({field: [web.http + name]}, "import tool; print(tool.BUILD)") == build


def test_names_that_look_alike_never_share_a_folder(agent, web, folder):
    wheel = "tool-1.0-py3-none-any.whl"
    uris = {build: f"{web.http}/{build}/{wheel}" for build in ("a/b", "a_b", "x" * 300)}
    uris |= {query: f"{web.http}/a.zip?{query}" for query in ("v=1", "v=2")}
    for build, uri in uris.items():
        path = make_wheel(folder, "tool", build=build)
        web.files[uri.removeprefix(web.http).partition("?")[0]] = path.read_bytes()
        assert agent.python({"py_modules": [uri]}, "import tool; print(tool.BUILD)") == build


@INSTALLERS
def test_the_store_may_have_any_name(start_agent, folder, field):
    agent = start_agent({"RAYENV_CACHE_DIR": f"{folder}/it's #1 (100%) $HOME; ü/{'long' * 50}"})
    wheel = make_wheel(folder, "tool")
    files = {wheel.name: wheel.read_bytes(), "r.txt": f"{WORKING_DIR}/{wheel.name}"}
    env = {"working_dir": make_zip(folder / "a.zip", files), field: [f"-r {WORKING_DIR}/r.txt"]}
    assert agent.shell(env, "tool") == "1.0"


def test_the_store_keeps_no_secret(start_agent, web, folder):
    web.sign_in = "Basic bWU6aHVudGVyMg=="
    index = web.publish(wheel := make_wheel(folder, "tool")).replace("//", "//me:hunter2@")
    web.files["/a.zip"] = wheel.read_bytes()
    web.files[f"/{wheel.name}"] = wheel.read_bytes()
    signed = index.replace("simple", f"{wheel.name}?sig=hunter2")
    agent = start_agent()
    env = {
        "working_dir": index.replace("simple", "a.zip?key=hunter2"),
        "env_vars": {"T": "hunter2"},
    }
    for field in ("pip", "uv"):
        assert agent.shell({**env, field: [f"--index-url {index}", "tool==1.0"]}, "tool") == "1.0"
        assert agent.shell({field: [f"tool @ {signed}"]}, "tool") == "1.0"
        with pytest.raises(SetupFailed, match="absent") as failure:
            agent.create({field: [f"--index-url {index}", "absent"]})
        assert "hunter2" not in str(failure.value) + agent.all_logs()
    files = [path for path in agent.cache.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
