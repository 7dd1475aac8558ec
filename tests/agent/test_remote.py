"""Each URI scheme, with its vendor's real client, against a server on loopback."""

import functools
import json
import os
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import psutil
import pytest

from support.agent import SetupFailed
from support.common import make_tar, make_wheel, make_zip, until
from support.servers import WebServer, free_port, s3_server


@pytest.fixture
def archive(folder):
    make_zip(folder / "app.zip", {"app/file": "fetched"})
    return (folder / "app.zip").read_bytes()


def fetched(agent, uri):
    return agent.shell({"working_dir": uri}, "cat file")


def test_https_checks_the_certificate_and_sends_the_nodes_token(start_agent, web, archive):
    web.files = {"/a.zip": archive, "/moved.zip": f"https://localhost:{web.server_port}/a.zip"}
    with pytest.raises(SetupFailed, match="certificate verify failed"):
        start_agent().create({"working_dir": f"{web.https}/a.zip"})
    variables = {"RAY_RUNTIME_ENV_BEARER_TOKEN": "t0ken", "RAY_RUNTIME_ENV_HTTP_USER_AGENT": "me"}
    agent = start_agent({"REQUESTS_CA_BUNDLE": str(web.certificate), **variables})
    assert fetched(agent, f"{web.https}/moved.zip?v=1") == "fetched"
    # The token does not follow a redirect to another host.
    sent = [(path, each["Authorization"], each["User-Agent"]) for path, each in web.requests]
    assert sent == [("/moved.zip?v=1", "Bearer t0ken", "me"), ("/a.zip", None, "me")]


def test_http_signs_in_with_netrc(start_agent, web, archive, folder):
    (folder / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    web.files["/a.zip"] = archive
    assert fetched(start_agent({"NETRC": f"{folder}/netrc"}), f"{web.http}/a.zip") == "fetched"
    assert web.requests[0][1]["Authorization"] == "Basic bWU6c2VjcmV0"


@pytest.mark.parametrize("ending", ["tar.gz", "tgz", "tar.xz", "tar.bz2"])
def test_a_tar_keeps_modes_and_links(agent, web, folder, ending):
    files = {"app/bin/run.sh": "echo ran", "app/run": Path("bin/run.sh")}
    make_tar(folder / f"a.{ending}", files)
    web.files[f"/a.{ending}"] = (folder / f"a.{ending}").read_bytes()
    output = agent.shell({"working_dir": f"{web.http}/a.{ending}"}, "./run; readlink run")
    assert output.split() == ["ran", "bin/run.sh"]


def test_a_failed_download_gives_the_cause_hides_the_signature_and_leaves_nothing(agent, web):
    web.files = {"/locked.zip": 403, "/page.zip": b"<html>Sign in</html>"}
    for uri, cause in [
        (f"{web.http}/absent.zip", "404 Not Found"),
        (f"{web.http}/locked.zip", "403 Forbidden\nhint: set RAY_RUNTIME_ENV_BEARER_TOKEN"),
        (f"{web.http}/page.zip", "not a whole zip or tar"),
        (f"http://me:hunter2@127.0.0.1:{free_port()}/a.zip", "Connection refused"),
        ("azure://container/a.zip", "no AZURE_STORAGE_ACCOUNT"),
        ("abfss://container/a.zip", "CONTAINER@ACCOUNT"),
        ("s3://bucket", "BUCKET/PATH"),
    ]:
        with pytest.raises(SetupFailed, match=cause) as failure:
            agent.create({"working_dir": uri + "?signature=hunter2"})
        assert "hunter2" not in str(failure.value) + agent.all_logs()
    assert agent.stored() == []


@pytest.mark.parametrize("field", ["working_dir", "py_modules"])
def test_a_download_that_is_cut_short_fails_and_the_next_try_works(agent, web, folder, field):
    whole = make_wheel(folder, "tool").read_bytes()
    path = "/a.zip" if field == "working_dir" else "/tool-1.0-py3-none-any.whl"
    env = {field: web.http + path if field == "working_dir" else [web.http + path]}
    web.files[path], web.sent_bytes = whole, len(whole) - 40
    with pytest.raises(SetupFailed, match="cut short"):
        agent.create(env)
    assert agent.stored() == []
    web.sent_bytes = None
    assert agent.python(env, "import tool; print(tool.VERSION)") == "1.0"


def test_a_stalled_download_holds_up_nothing_and_ends_at_the_timeout(agent, web):
    release = threading.Event()
    web.files["/slow.zip"] = lambda: release.wait() and 404
    host = psutil.Process(agent.host_pid)
    runners = set(host.children())
    with ThreadPoolExecutor() as pool:
        env = {"working_dir": f"{web.http}/slow.zip?hunter2"}
        slow = pool.submit(agent.create, env, setup_timeout_seconds=4)
        until(lambda: web.requests)
        assert "hunter2" not in str([child.cmdline() for child in host.children()])
        assert agent.create({"env_vars": {"A": "1"}})
        assert "timed out" in str(slow.exception())
    until(lambda: set(host.children()) <= runners)
    until(lambda: not agent.stored())
    release.set()


def test_s3_uses_the_users_profile_or_goes_unsigned(start_agent, archive, folder):
    (folder / "aws").write_text("[team]\naws_access_key_id = id\naws_secret_access_key = secret\n")
    profile = {"AWS_SHARED_CREDENTIALS_FILE": f"{folder}/aws", "AWS_PROFILE": "team"}
    with s3_server({"a b/#1.zip": archive, "open.zip": archive}, public=["open.zip"]) as variables:
        assert fetched(start_agent(variables | profile), "s3://bucket/a b/#1.zip") == "fetched"
        anonymous = start_agent(variables)
        assert fetched(anonymous, "s3://bucket/open.zip") == "fetched"
        with pytest.raises(SetupFailed, match="Forbidden|AccessDenied"):
            fetched(anonymous, "s3://bucket/a b/#1.zip")


def test_an_s3_uri_may_hold_a_key_and_a_version(start_agent, archive):
    first = {"a.zip": None}
    with s3_server({"a.zip": archive}, replaced=first) as variables:
        agent = start_agent(variables)
        uri = f"s3://id:hunter2/+@bucket/a.zip?versionId={first['a.zip']}"
        assert fetched(agent, uri) == "fetched"
        with pytest.raises(SetupFailed, match="NoSuchKey") as failure:
            fetched(agent, "s3://id:hunter2/+@bucket/missing.zip")
    assert "hunter2" not in str(failure.value) + agent.all_logs()


def test_a_gs_archive_is_downloaded_again_only_when_it_changes(start_agent, web, folder):
    path = "/storage/v1/b/bucket/o/dir%2Fa.zip"

    def publish(body):
        web.files[f"/download{path}"] = body
        web.files[path] = json.dumps({"generation": str(zlib.crc32(body))}).encode()

    def downloads():
        return sum(path.startswith("/download") for path, _ in web.requests)

    agent = start_agent({"STORAGE_EMULATOR_HOST": web.http, "NO_GCE_CHECK": "true"})
    check_for_change(agent, "gs://bucket/dir/a.zip", publish, downloads, folder)


def test_azure_and_abfss_use_the_users_sign_in(start_agent, web, folder):
    token = {"accessToken": "from-az", "expires_on": 2**32}
    (folder / "az").write_text(f"#!/bin/sh\necho '{json.dumps(token)}'\n")
    (folder / "az").chmod(0o755)
    publish = functools.partial(web.files.__setitem__, "/box/dir/a.zip")
    variables = {
        "AZURE_STORAGE_ACCOUNT": "account",
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    }
    variables |= {"HTTPS_PROXY": web.http, "REQUESTS_CA_BUNDLE": str(web.certificate)}
    agent = start_agent({"PATH": f"{folder}:{os.environ['PATH']}", **variables})
    for uri in ("azure://box/dir/a.zip", "abfss://box@account.dfs.core.windows.net/dir/a.zip"):
        check_for_change(agent, uri, publish, lambda: len(web.requests), folder)
    assert {headers["Authorization"] for _, headers in web.requests} == {"Bearer from-az"}


def test_a_missing_client_library_is_named_in_the_error(start_agent, folder):
    (folder / "boto3.py").write_text("raise ImportError('not here')")
    with pytest.raises(SetupFailed, match="run `pip install boto3` on every node"):
        fetched(start_agent({"PYTHONPATH": str(folder)}), "s3://bucket/a.zip")


def test_a_file_uri_may_be_percent_encoded(agent, folder):
    make_zip(folder / "my app.zip", {"file": "fetched"})
    assert fetched(agent, (folder / "my app.zip").as_uri()) == "fetched"


def check_for_change(agent, uri, publish, downloads, folder):
    """Checks that the archive at `uri` is downloaded once for each version.

    `publish` takes the archive's new bytes, and `downloads` returns the number of downloads so far.
    """
    env, look = {"working_dir": uri}, "print(open('file').read())"
    for text in ("old", "new"):
        make_zip(folder / "app.zip", {"file": text})
        publish((folder / "app.zip").read_bytes())
        before = downloads()
        assert [agent.job(env, look) for _ in range(2)] == [text, text]
        assert downloads() == before + 1


def test_a_web_archive_is_downloaded_again_only_when_it_changes(agent, web, folder):
    publish = functools.partial(web.files.__setitem__, "/a.zip")
    check_for_change(agent, f"{web.http}/a.zip", publish, lambda: len(web.requests), folder)


def test_an_s3_archive_is_downloaded_again_only_when_it_changes(start_agent, folder):
    with s3_server({}) as variables:
        agent = start_agent(variables)
        session = boto3.Session("id", "secret", region_name="us-east-1")
        s3 = session.client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"])
        copies = set()

        def downloads():
            copies.update(agent.stored("remote-files"))
            return len(copies)

        def publish(body):
            s3.put_object(Bucket="bucket", Key="a.zip", Body=body, ACL="public-read")

        check_for_change(agent, "s3://bucket/a.zip", publish, downloads, folder)


def test_a_job_keeps_its_copy_and_a_server_with_no_versions_is_read_again(agent, web, folder):
    web.has_etags = False
    uri = f"{web.http}/a.zip"
    for text in ("old", "new"):
        make_zip(folder / "app.zip", {"file": text})
        web.files["/a.zip"] = (folder / "app.zip").read_bytes()
        assert agent.shell({"working_dir": uri, "env_vars": {"A": text}}, "cat file") == "old"
        with agent.running_job({"working_dir": uri}, "print(open('file').read())") as seen:
            assert seen == text


LOOK = "print(open('file').read())"


def zip_of(folder, text):
    make_zip(folder / "app.zip", {"file": text})
    return (folder / "app.zip").read_bytes()


@pytest.mark.parametrize("fault", [503, 429, 403, 404, "down"])
def test_only_the_same_cluster_uses_a_stored_archive_while_its_server_fails(
    start_agent, folder, archive, fault
):
    agent = start_agent()
    with WebServer(folder) as web:
        env = {"working_dir": f"{web.http}/a.zip"}
        web.files["/a.zip"] = archive
        assert agent.job(env, LOOK) == "fetched"
        web.files["/a.zip"] = fault
        if fault == "down":
            web.__exit__()
        assert agent.job(env, LOOK) == "fetched"
        assert "that this node already has" in agent.all_logs()
        with pytest.raises(SetupFailed, match="refused" if fault == "down" else str(fault)):
            start_agent().create(env)


def test_a_cluster_keeps_using_a_local_archive_that_was_deleted(agent, folder):
    env = {"working_dir": make_zip(folder / "a.zip", {"file": "kept"})}
    assert agent.job(env, LOOK) == "kept"
    (folder / "a.zip").unlink()
    assert agent.job(env, LOOK) == "kept"


def test_a_stored_archive_known_to_be_outdated_is_never_used(agent, web, folder):
    env = {"working_dir": f"{web.http}/a.zip"}
    web.files["/a.zip"] = zip_of(folder, "old")
    assert agent.job(env, LOOK) == "old"
    web.files["/a.zip"], web.sent_bytes = zip_of(folder, "new"), 10
    with pytest.raises(SetupFailed, match="cut short"):
        agent.create(env, job="02000000")
    web.files["/a.zip"] = 503
    with pytest.raises(SetupFailed, match="503"):
        agent.create(env, job="02000000")


@pytest.mark.parametrize("fault", ["drops", "stalls"])
def test_a_new_clusters_setup_fails_if_the_download_of_a_new_version_fails(
    start_agent, web, folder, fault
):
    env, release = {"working_dir": f"{web.http}/a.zip"}, threading.Event()
    web.files["/a.zip"] = zip_of(folder, "old")
    assert start_agent().job(env, LOOK) == "old"
    new, web.sent_bytes = zip_of(folder, "new"), 10
    web.requests.clear()
    web.files["/a.zip"] = lambda: (
        release.wait() and 404 if web.requests and fault == "stalls" else new
    )
    with pytest.raises(SetupFailed, match="timed out" if fault == "stalls" else "cut short"):
        start_agent().create(env, setup_timeout_seconds=3)
    release.set()


def test_a_new_cluster_uses_an_archive_named_by_hash_with_no_server(start_agent, folder, archive):
    with WebServer(folder) as web:
        web.files["*.zip"] = archive
        env = {"working_dir": f"{web.http}/archive/{'0a' * 20}.zip"}
        assert start_agent().job(env, LOOK) == "fetched"
    assert start_agent().job(env, LOOK) == "fetched"


def test_a_new_redirect_target_is_downloaded_despite_an_equal_etag(agent, web, folder):
    web.fixed_etag = '"1"'
    for text in ("old", "new"):
        web.files |= {"/latest.zip": f"/{text}.zip", f"/{text}.zip": zip_of(folder, text)}
        assert agent.job({"working_dir": f"{web.http}/latest.zip"}, LOOK) == text


def test_an_archive_is_downloaded_if_the_head_request_is_never_answered(start_agent, web, folder):
    env, release = {"working_dir": f"{web.http}/a.zip"}, threading.Event()
    web.files["/a.zip"] = zip_of(folder, "old")
    assert start_agent().job(env, LOOK) == "old"
    answers = [lambda: zip_of(folder, "new"), lambda: release.wait() and 404]
    web.files["/a.zip"] = lambda: answers.pop()()
    assert start_agent().job(env, LOOK) == "new"
    release.set()


def test_abfss_prefers_a_connection_string(start_agent, web, archive):
    web.files["/account/box/a.zip"] = archive
    words = f"AccountName=account;AccountKey=a2V5;BlobEndpoint={web.http}/account"
    agent = start_agent({"AZURE_STORAGE_CONNECTION_STRING": words})
    assert fetched(agent, "abfss://box@account.dfs.core.windows.net/a.zip") == "fetched"
    assert web.requests[0][1]["Authorization"].startswith("SharedKey account:")
