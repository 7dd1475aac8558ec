"""working_dir and py_modules are unpacked in Ray's session folder and kept as long as under Ray."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.common import make_wheel, make_zip, until

WHERE = "import os; print(os.getcwd())"


def test_a_project_has_the_same_path_as_under_ray(start_agent, folder):
    agent = start_agent({"RAYENV_CACHE_DIR": f"{folder}/.cache"})
    uri = make_zip(folder / "app.zip", {"a.txt": "", "b.txt": ""})
    name = "file_" + hashlib.sha1(uri.encode()).hexdigest()
    assert (
        agent.job({"working_dir": uri}, WHERE)
        == f"{agent.folder}/resources/working_dir_files/{name}"
    )


@pytest.mark.parametrize(
    "form", ["working_dir", "an archive in py_modules", "a wheel in py_modules"]
)
def test_files_written_to_a_project_reach_later_jobs_but_not_a_new_cluster(
    start_agent, web, folder, form
):
    web.files["/a.zip"] = web.files["*.whl"] = make_wheel(folder, "tool").read_bytes()
    uri = web.http + ("/tool-1.0-py3-none-any.whl" if "wheel" in form else "/a.zip")
    env = {"working_dir": uri} if form == "working_dir" else {"py_modules": [uri]}
    result = "import pathlib, tool; result = pathlib.Path(tool.__file__).with_name('result')\n"
    agent = start_agent(config={"store_size": "1k"})
    place = agent.job(env, result + "result.write_text('hours of work'); print(result)")
    assert Path(place).is_relative_to(agent.folder / "resources")
    for later in (env, {**env, "env_vars": {"TRIAL": "2"}}):
        assert agent.job(later, result + "print(result.read_text())") == "hours of work"
    agent.kill_host()
    assert agent.job(env, result + "print(result.read_text())") == "hours of work"
    assert start_agent().job(env, result + "print(result.exists())") == "False"


def test_a_changed_archive_gets_a_new_folder_and_the_old_results_stay(agent, folder):
    env = {"working_dir": make_zip(folder / "latest.zip", {"v": "old"})}
    old = Path(agent.job(env, "open('result', 'w');" + WHERE))
    make_zip(folder / "latest.zip", {"v": "new"})
    assert os.listdir(new := Path(agent.job(env, WHERE))) == ["v"]
    assert (new / "v").read_text() == "new"
    assert (old / "result").exists()
    make_zip(folder / "latest.zip", {"v": "old"})
    assert Path(agent.job(env, WHERE)) == old


def test_a_later_job_gets_the_new_archive_while_an_earlier_job_runs(agent, folder):
    env = {"working_dir": make_zip(folder / "latest.zip", {"v": "old"})}
    earlier = agent.create(env)
    make_zip(folder / "latest.zip", {"v": "new"})
    later = agent.create(env, job="02000000")
    agent.create(env)
    agent.delete(env)  # The raylet does not say which job's reference it releases.
    for context, text in ((earlier, "old"), (later, "new")):
        assert agent.launch(text, context, "cat v").communicate() == (text, "")
    for _ in range(2):
        agent.delete(env)
    until(lambda: not agent.envs_in_use())


def test_jobs_that_ask_during_another_jobs_setup_get_the_new_archive(agent, journal, folder):
    env = {
        "working_dir": make_zip(folder / "latest.zip", {"v": "old"}),
        "last": {"wait": ["create", str(folder / "go")]},
    }
    with ThreadPoolExecutor(5) as pool:
        earlier = pool.submit(agent.create, env)
        until(lambda: list(agent.folder.glob("resources/working_dir_files/*/v")))
        make_zip(folder / "latest.zip", {"v": "new"})
        later = [pool.submit(agent.create, env, job) for job in ["02000000", "03000000"] * 2]
        until(lambda: [env.references for env in agent.envs_in_use()] == [5])
        (folder / "go").touch()
    contexts = [request.result() for request in (earlier, *later)]
    seen = [agent.launch(f"w{n}", c, "cat v").communicate()[0] for n, c in enumerate(contexts)]
    assert seen == ["old"] + ["new"] * 4
    assert len(journal.calls(hook="create")) == 3


def test_only_unused_projects_are_evicted_and_only_above_rays_cache_size(start_agent, folder):
    agent = start_agent({"RAY_RUNTIME_ENV_WORKING_DIR_CACHE_SIZE_GB": str(2500 / 2**30)})
    envs = [{"working_dir": make_zip(folder / n, {"file": n * 1000})} for n in "abcd"]
    with agent.running_job(envs[0], WHERE) as used:
        # As in Ray, the files that a job writes do not count towards the cache size.
        large = Path(agent.job(envs[1], "open('result', 'w').write('x' * 9999);" + WHERE))
        assert (large / "result").exists()
        last = [Path(agent.job(env, WHERE)) for env in envs[2:]][-1]
        until(lambda: set(last.parent.iterdir()) == {Path(used), last})
    assert agent.job(envs[1], "print(open('file').read(1))") == "b"


def test_a_project_that_a_cleaner_has_removed_is_unpacked_again(agent, folder):
    env = {"working_dir": make_zip(folder / "a.zip", {"file": "text"})}
    os.rename(agent.job(env, WHERE), folder / "gone")
    assert agent.job(env, "print(open('file').read())") == "text"
