"""Passwords and URL signatures appear in no stored file, log or report."""

import subprocess

import pytest

from support.agent import SetupFailed
from support.common import INSTALLERS, make_wheel, write_files
from support.dashboard import fetch
from support.servers import free_port

WHEEL = "tool-1.0-py3-none-any.whl"


def files_with_the_secret(agent):
    found = subprocess.run(["grep", "-rls", "hunter2", agent.cache], stdout=subprocess.PIPE)
    return found.stdout.splitlines()


@INSTALLERS
@pytest.mark.parametrize("given", ["in the field", "in a file"])
def test_the_store_keeps_no_secret(agent, web, folder, field, given):
    index = web.publish(wheel := make_wheel(folder, "tool"))
    web.files["/a.zip"] = wheel.read_bytes()
    web.files["/signing/tool/"] = f'<a href="/files/{WHEEL}?signature=hunter2">tool</a>'.encode()
    for text in (
        f"-i {index.replace('//', '//me:hunter2@')}\ntool==1.0",
        f"tool @ {web.http}/files/{WHEEL}?signature=hunter2",
        f"--no-index\n--find-links {index}/tool/?token=hunter2\ntool==1.0",
        f"-i {web.http}/signing\ntool==1.0",
    ):
        write_files(folder, {"r.txt": text})
        env = {field: [f"-r {folder}/r.txt"] if given == "in a file" else text.splitlines()}
        env |= {
            "working_dir": f"{web.http}/a.zip?key=hunter2",
            "env_vars": {"T": "hunter2"} if given == "in the field" else {},
        }
        assert agent.job(env, "import tool; print(tool.VERSION)") == "1.0"
        assert files_with_the_secret(agent) == [], text
    assert "hunter2" not in agent.all_logs()


@INSTALLERS
def test_the_store_keeps_no_token_from_an_indexs_path(agent, web, folder, field):
    web.files["/hunter2TokenInPath/tool/"] = f'<a href="{WHEEL}">tool</a>'.encode()
    web.files[f"/hunter2TokenInPath/tool/{WHEEL}"] = make_wheel(folder, "tool").read_bytes()
    env = {field: [f"-i {web.http}/hunter2TokenInPath", "tool==1.0"]}
    assert agent.job(env, "import tool; print(tool.VERSION)") == "1.0"
    assert files_with_the_secret(agent) == []


@INSTALLERS
def test_a_failed_install_shows_no_secret(agent, web, folder, field):
    web.sign_in = "Basic bWU6aHVudGVyMg=="
    page = agent.call("GetNode").dashboard_url
    for text in (
        f"lib @ http://127.0.0.1:{free_port()}/lib-1.0-py3-none-any.whl?signature=hunter2",
        f"-i {web.http.replace('//', '//me:hunter2@')}/simple\nabsent",
    ):
        write_files(folder, {"r.txt": text})
        retries = {"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0"}
        with pytest.raises(SetupFailed, match="install` failed") as failure:
            agent.create({field: [f"-r {folder}/r.txt"], "env_vars": retries})
        shown = [failure.value, agent.all_logs(), agent.call("ListEnvironments"), agent.info()]
        shown += [fetch(page, path)[1] for path in ("/page.json", "/metrics")]
        assert "hunter2" not in str(shown)
    assert files_with_the_secret(agent) == []
