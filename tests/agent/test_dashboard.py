"""The dashboard page in a real browser, and /metrics read with Prometheus's own parser."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agent import JOB, SetupFailed
from support.cluster import report
from support.common import until
from support.dashboard import chromium, fetch, metrics, texts

MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"
SECRET = "hunter2-hunter2"
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-token"}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def url_of(agent):
    return agent.call("GetNode").dashboard_url


def shown(browser, selector, text):
    return until(lambda: [each for each in texts(browser, selector) if text in each])[0]


def test_the_page_shows_setups_workers_and_failures_as_they_happen(agent, browser, folder, journal):
    status = report("status", "--node-id", agent.node_id)
    browser.get(status["dashboard_url"])
    browser.get_log("browser")
    shown(browser, "#link", "Live")
    names = [plugin["name"] for plugin in status["plugins"]]
    assert [text.split()[0] for text in texts(browser, "#plugins li")] == names

    script = (
        f'echo "$0 $KEY https://me:pass-word@host/"; until [ -e {folder}/gate ]; do sleep 0.1; done'
    )
    env = {
        "env_vars": {"KEY": SECRET},
        "first": {"store": "a", "wait": ["create_for_worker", str(folder / "go")]},
        "second": {"run": ["sh", "-c", f"exec >&2; {script}", MARKUP]},
    }
    with ThreadPoolExecutor() as pool:
        context = pool.submit(agent.create, env)
        try:
            output = shown(browser, "#envs .output", "${KEY} https://***@host/")
            assert MARKUP in output
            assert "building" in texts(browser, "#envs tbody")[0]
        finally:
            (folder / "gate").touch()
    with agent.launch("w1", context.result(), "echo; while :; do :; done") as worker:
        try:
            journal.wait_for(hook="create_for_worker")
            time.sleep(0.1)
            (folder / "go").touch()
            row = shown(browser, "#envs tbody", "1 worker")
            assert "ready" in row and f"job {JOB}" in row and "KiB" in row
            parts = "[...document.querySelectorAll('.bar span')]"
            widths = browser.execute_script(f"return {parts}.map((s) => [s.offsetWidth, s.title])")
            assert max(widths)[1].startswith("second ")
            row = shown(browser, "#workers tbody", " CPU")
            assert f"pid {worker.pid}" in row and "plain" in row and "no limit" in row
            assert "s in plugins" in row
            assert len(texts(browser, "#workers .plot .edge")) == 2
        finally:
            worker.kill()

    failing = ["sh", "-c", 'echo "$0 $KEY" >&2; exit 1', MARKUP]
    with pytest.raises(SetupFailed):
        agent.create({"env_vars": {"KEY": SECRET}, "first": {"run": failing}, MARKUP: 1})
    assert f"{MARKUP} ${{KEY}}" in shown(browser, "#incidents tbody", "Setup failed")
    shown(browser, "#envs tbody", f"{MARKUP}, ")
    assert texts(browser, "main img, main script") == []

    # A node without Ray has no template. tests/cluster/test_templates.py checks the page's data.
    assert texts(browser, "#templates tbody") == ["None."]
    template = {"id": "1.1", "pid": 7, "state": "ready", "preloads": ["a", "b"], "size": 2048}
    template |= {"forks": 3, "jobs": [JOB], "note": MARKUP}
    row = browser.execute_script("return templateRow(arguments[0]).textContent", template)
    assert row == f"1.1pid 7readya, b{MARKUP}3 forksjob {JOB}2 KiB"
    for text in (browser.page_source, fetch(url_of(agent), "/page.json")[1].decode()):
        assert SECRET not in text and "pass-word" not in text
    loaded = browser.execute_script(
        "return performance.getEntriesByType('resource').map((r) => r.name)"
    )
    assert {name.rpartition("/")[0] for name in loaded} == {status["dashboard_url"]}
    assert browser.get_log("browser") == []

    agent.kill_host()
    assert url_of(agent) == status["dashboard_url"]
    shown(browser, "#incidents tbody", "Agent restarted")
    agent.stop()
    shown(browser, "#link", "does not answer")


def test_with_token_auth_the_dashboard_shows_nothing_without_the_token(start_agent, browser):
    url = url_of(start_agent(TOKEN, flags=["--token-auth"]))
    for path in ("/", "/page.json", "/metrics"):
        assert fetch(url, path)[0] == 401
        assert fetch(url, path, Authorization="Bearer wrong")[0] == 403
    assert metrics(url, Authorization="Bearer the-token")["rayenv_workers"] == 0
    browser.get(url)
    field = browser.find_element("id", "token")
    until(field.is_displayed)
    field.send_keys("wröng\n")
    shown(browser, "#link", "The token is wrong")
    assert texts(browser, "#plugins li") == []
    field.send_keys("the-token\n")
    shown(browser, "#plugins li", "env_vars")
    assert "the-token" not in browser.current_url and browser.get_cookies() == []


def test_the_dashboard_refuses_posts_other_paths_and_foreign_host_names(agent):
    url = url_of(agent)
    assert fetch(url, "/page.json", "POST")[0] == 405
    assert fetch(url, "/../rayenv.yaml")[0] == 404
    assert fetch(url, "/page.json", Host="site.example")[0] == 403
    assert fetch(url, "/page.json", Host="localhost:8000")[0] == 200


def test_the_dashboard_port_can_be_chosen_or_switched_off(start_agent):
    assert url_of(start_agent({"RAYENV_DASHBOARD": "off"})) == ""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    url = url_of(start_agent(config={"dashboard": port}))
    assert url == f"http://127.0.0.1:{port}" and fetch(url, "/")[0] == 200


def test_metrics_count_setups_store_hits_worker_starts_and_failures(agent):
    url = url_of(agent)
    before = metrics(url)
    assert all(name.startswith("rayenv_") for name in before)
    for number in range(3):
        agent.shell({"first": {"store": "a", "env": {"N": str(number)}}}, "true")
    with pytest.raises(SetupFailed):
        agent.create({"second": {"fail": "create"}})
    with agent.launch("w", agent.create({"last": {"fail": "create_for_worker"}}), "true") as worker:
        assert worker.wait() != 0
    until(lambda: not agent.workers())
    until(lambda: metrics(url)["rayenv_store_size_bytes"] >= 1024)
    after = metrics(url)
    changes = {
        name: value - before.get(name, 0)
        for name, value in after.items()
        if value != before.get(name, 0) and not any(map(name.count, ("_bucket", "_sum", "_bytes")))
    }
    assert changes == {
        "rayenv_setup_seconds_count ready": 4,
        "rayenv_setup_seconds_count failed": 1,
        "rayenv_environments ready": 4,
        "rayenv_store_misses_total": 1,
        "rayenv_store_hits_total": 2,
        "rayenv_worker_starts_total plain": 3,
        "rayenv_worker_starts_total failed": 1,
        "rayenv_plugin_failures_total second": 1,
        "rayenv_plugin_failures_total last": 1,
    }
    assert after["rayenv_setup_seconds_sum ready"] > 0
    assert after["rayenv_store_limit_bytes"] == 10 * 2**30
    kinds = [each["kind"] for each in json.loads(fetch(url, "/page.json")[1])["incidents"]]
    assert kinds == ["worker", "setup"]
