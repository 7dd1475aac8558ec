"""Store entries that outlast a node, and agents that share one store."""

import contextlib
import os
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from support.cluster import run
from support.common import (
    INSTALLERS,
    WORKING_DIR,
    from_folder,
    make_node_venv,
    make_wheel,
    make_zip,
    until,
    wheel_of,
    write_files,
)

LOOK = "import sys, tool; print(tool.VERSION, sys.prefix)"


@INSTALLERS
def test_a_new_cluster_reuses_pinned_installs_and_resolves_the_rest(
    start_agent, web, folder, field
):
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


def test_agents_build_an_entry_once_and_take_over_from_a_killed_agent(start_agent, web, folder):
    env = {"pip": ["--index-url " + web.publish(make_wheel(folder, "tool")), "tool==1.0"]}
    page, release = web.files["/simple/tool/"], threading.Event()
    web.files["/simple/tool/"] = lambda: release.wait() and page
    doomed, *others = (start_agent(flags=[f"--cluster-id-hex={'ab' * 28}"]) for _ in range(3))
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.create, env)
        until(lambda: web.requests)
        (half,) = [copy for copy in doomed.stored("pip") if (copy / "virtualenv").exists()]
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


@INSTALLERS
def test_clusters_that_run_at_once_do_not_see_each_others_writes(start_agent, web, folder, field):
    env = {field: ["--index-url " + web.publish(make_wheel(folder, "tool")), "tool==1.0"]}
    write = """import tool; open(tool.__file__, "a").write("VERSION += {!r}\\n")""".format
    agents = first, second, third = [start_agent() for _ in range(3)]
    first.job(env, "")
    web.requests.clear()
    second.job(env, write("-second"))
    assert web.requests == []
    first.job(env, write("-first"))
    third.job(env, write("-third"))
    seen = [agent.job(env, LOOK).split()[0] for agent in agents]
    assert seen == ["1.0-first", "1.0-second", "1.0-third"]


def test_a_write_while_another_cluster_copies_the_install_stays_out_of_the_copy(
    start_agent, folder
):
    env = {"pip": from_folder(make_wheel(folder / "wheels", "tool").parent, "tool==1.0")}
    hook = f"import os, sys; 'copy' in sys.orig_argv and os.system('/bin/sh {folder}/write')"
    (make_node_venv(folder / "python") / "hook.pth").write_text(hook)
    first, second = (start_agent(python=folder / "python/bin/python") for _ in range(2))
    file = first.job(env, "import tool; print(tool.__file__)")
    (folder / "write").write_text(f"echo 'VERSION = 6.6' >{file}")
    assert second.job(env, LOOK).startswith("1.0 ")
    assert first.job(env, LOOK).startswith("6.6 ")


def test_an_install_made_by_a_second_cluster_is_reused_with_no_index(start_agent, web, folder):
    index = "-i " + web.publish(make_wheel(folder, "tool"), make_wheel(folder, "other"))
    env = {"pip": [index, "tool==1.0"], "env_vars": {"PIP_RETRIES": "0"}}
    agents = [start_agent(), start_agent()]
    agents[0].create({"pip": [index, "other==1.0"]})
    agents[1].create(env)
    for agent in agents:
        agent.stop()
    web.files.clear()
    assert start_agent().shell(env, "tool") == "1.0"


def test_a_cluster_keeps_its_installs_to_itself_after_its_hosts_death(start_agent, folder):
    env = {"pip": from_folder(make_wheel(folder, "tool").parent, "tool==1.0")}
    seen = (first := start_agent()).job(env, LOOK)
    first.kill_host()
    assert start_agent().job(env, LOOK) != seen
    assert first.job(env, LOOK) == seen


def test_an_installed_package_finds_the_dotenv_file_that_it_would_under_ray(start_agent, folder):
    search = "from dotenv import *\nPATH = find_dotenv() or find_dotenv(usecwd=True)"
    (folder / "main.py").write_text("import dotenv, tool; print(*dotenv.dotenv_values(tool.PATH))")
    env = {"pip": [str(wheel_of(folder, "tool", {"tool.py": search}))]}
    env["working_dir"] = make_zip(folder / "a.zip", {".env": "OF_PROJECT=1"})

    def names_with(files):
        write_files(folder, files)
        agent = start_agent({"RAYENV_CACHE_DIR": f"{folder}/home/cache"})
        names = agent.shell(env, f"python {folder}/main.py")
        agent.stop()
        return names

    assert names_with({}) == "OF_PROJECT"
    assert "OF_USER" not in names_with({"home/.env": "OF_USER=1"})
    assert names_with({".env": "ABOVE_BOTH=1"}) == "ABOVE_BOTH"
    assert (folder / ".env").read_text() == "ABOVE_BOTH=1"


def test_a_dotenv_file_above_one_nodes_session_is_found_by_that_node_alone(start_agent, folder):
    search = "import dotenv\nprint(*dotenv.dotenv_values())"
    env = {"pip": [str(wheel_of(folder, "tool", {"tool.py": search}))]}
    write_files(folder, {"main.py": "import tool"})
    agents = [start_agent({"RAYENV_CACHE_DIR": f"{folder}/home/cache"}) for _ in range(2)]
    write_files(folder, {"home/.env": "OF_USER=1"})
    write_files(agents[1].folder, {".env": "OF_NODE=1"})
    for _ in range(2):
        assert [each.shell(env, f"python {folder}/main.py") for each in agents] == ["", "OF_NODE"]


def test_an_entry_that_another_agents_worker_uses_is_never_evicted(start_agent, folder):
    used, unused = ({"pip": [str(make_wheel(folder, "tool", v))]} for v in ("1.0", "2.0"))
    roomy, tight = start_agent(), start_agent(config={"store_size": "1k"})
    with roomy.running_job(used, LOOK) as seen:
        tight.job(unused, "")
        until(lambda: tight.stored() == [Path(seen.split()[1]).parent])
        assert list(Path(seen.split()[1]).glob("lib/*/site-packages/tool.py"))


def test_a_code_edit_reuses_the_install_and_a_rebuilt_wheel_does_not(agent, folder):
    def job(code, build):
        files = {
            "r.txt": "--no-index\n-f wheels\ntool==1.0\n",
            "wheels/tool-1.0-py3-none-any.whl": make_wheel(
                folder, "tool", build=build
            ).read_bytes(),
            "main.py": code,
        }
        env = {"working_dir": make_zip(folder / "a.zip", files), "pip": [f"-r {WORKING_DIR}/r.txt"]}
        return agent.job(env, "import sys, tool; print(tool.BUILD, sys.prefix)")

    assert job("one", "a") == job("two", "a")
    assert job("two", "b").startswith("b ")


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


def test_similar_uris_never_share_a_folder(agent, web, folder):
    wheel = "tool-1.0-py3-none-any.whl"
    uris = {build: f"{web.http}/{build}/{wheel}" for build in ("a/b", "a_b", "x" * 300)}
    uris |= {query: f"{web.http}/a.zip?{query}" for query in ("v=1", "v=2")}
    for build, uri in uris.items():
        path = make_wheel(folder, "tool", build=build)
        web.files[uri.removeprefix(web.http).partition("?")[0]] = path.read_bytes()
        assert agent.python({"py_modules": [uri]}, "import tool; print(tool.BUILD)") == build


@INSTALLERS
def test_the_stores_path_may_be_long_and_have_special_characters(start_agent, folder, field):
    agent = start_agent({"RAYENV_CACHE_DIR": f"{folder}/it's #1 (100%) $HOME; ü/{'long' * 50}"})
    wheel = make_wheel(folder, "tool")
    files = {wheel.name: wheel.read_bytes(), "r.txt": f"{WORKING_DIR}/{wheel.name}"}
    env = {"working_dir": make_zip(folder / "a.zip", files), field: [f"-r {WORKING_DIR}/r.txt"]}
    assert agent.shell(env, "tool") == "1.0"


def test_a_prune_from_a_machine_that_sees_no_locks_spares_entries_in_use(start_agent, web, folder):
    """Imitates a shared home folder on a file system whose flock is local to each machine."""
    (folder / "stub.c").write_text("int flock(int fd, int operation) { return 0; }")
    subprocess.run(["cc", "-shared", "-o", folder / "stub.so", folder / "stub.c"], check=True)
    index = "-i " + web.publish(make_wheel(folder, "tool"), make_wheel(folder, "slow"))
    page, release = web.files["/simple/slow/"], threading.Event()
    web.files["/simple/slow/"] = lambda: release.wait() and page
    agent = start_agent()
    elsewhere = ["unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"]
    variables = {"RAYENV_CACHE_DIR": str(agent.cache), "LD_PRELOAD": f"{folder}/stub.so"}
    with (
        ThreadPoolExecutor() as pool,
        agent.running_job({"pip": [index, "tool==1.0"]}, LOOK) as seen,
    ):
        building = pool.submit(agent.python, {"pip": [index, "slow==1.0"]}, "import slow")
        until(lambda: "/simple/slow/" in dict(web.requests))
        pruned = run("rayenv", "cache", "prune", env=variables, prefix=elsewhere)
        release.set()
        assert pruned.returncode == 0, pruned.stderr
        building.result()
        assert list(Path(seen.split()[1]).glob("lib/*/site-packages/tool.py"))
