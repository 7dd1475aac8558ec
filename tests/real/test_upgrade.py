"""Envs that release 0.1.0 prepared still start with no network. Run `scripts/test upgrade`."""

import json
import subprocess

import pytest

from support.cluster import run, run_driver
from support.common import (
    CHECKOUT,
    WORKING_DIR,
    from_folder,
    make_node_venv,
    make_wheel,
    make_zip,
    package_files,
    wheel_of,
    write_files,
)
from support.conda import make_channel
from support.projects import make_sdist
from support.servers import WebServer

LOOK = """
import json
def look(expression):
    import subprocess
    from importlib import import_module
    return eval(expression, locals())
results = {{
    name: ray.get(ray.remote(look).options(runtime_env=env).remote(expression))
    for name, (env, expression, _) in {cases!r}.items()
}}
answer(json.dumps(results))"""


def cases_for(folder, web):
    """Maps each case's name to an env, an expression for its worker, and the expected value."""
    vendor = wheel_of(folder, "vendor_dnn", {"vendor/__init__.py": "", "vendor/dnn.py": ""})
    wheels = [make_wheel(folder, "tool", requires=["dep"]), make_wheel(folder, "dep"), vendor]
    index = "--index-url " + web.publish(*wheels, make_sdist(folder, "lib"))
    make_wheel(folder / "wheels", "local")
    make_zip(folder / "a.zip", {"r.txt": f"{index}\ntool==1.0\n", "note": "remote"})
    web.files["/a.zip"] = (folder / "a.zip").read_bytes()
    tool = "subprocess.getoutput('tool') + ' ' + import_module('dep').VERSION"
    both_parts = "[import_module('vendor.' + part).__name__ for part in ('blas', 'dnn')]"
    return {
        "pip": ({"pip": [index, "tool==1.0"]}, tool, "1.0 1.0"),
        "uv": ({"uv": [index, "tool==1.0"]}, tool, "1.0 1.0"),
        "one tree": (
            {"pip": [index, "vendor_dnn==1.0"]},
            both_parts,
            ["vendor.blas", "vendor.dnn"],
        ),
        "source": ({"pip": [index, "lib==1.0"]}, "import_module('lib').VALUE", "ok"),
        "local": (
            {"pip": from_folder(folder / "wheels", "local==1.0")},
            "import_module('local').VERSION",
            "1.0",
        ),
        "archive": (
            {"working_dir": f"{web.http}/a.zip", "pip": [f"-r {WORKING_DIR}/r.txt"]},
            "open('note').read() + ' ' + " + tool,
            "remote 1.0 1.0",
        ),
        "conda": (
            {"conda": {"dependencies": ["greeter==1.0"]}, "_inject_current_ray": True},
            "import_module('greeter').VERSION",
            "1.0",
        ),
    }


@pytest.mark.timeout(1800)
def test_a_store_of_the_first_release_opens_and_its_pinned_envs_start(folder):
    packages = make_node_venv(folder / "node")
    write_files(
        packages, package_files("vendor_blas", {"vendor/__init__.py": "", "vendor/blas.py": ""})
    )
    variables = {"RAYENV_CACHE_DIR": f"{folder}/store", "RAYENV": "1", "PIP_RETRIES": "0"}
    variables |= make_channel(folder / "conda")
    on_node = {"commands": folder / "node/bin", "env": variables}

    def install(wheels):
        (wheel,) = (CHECKOUT / wheels).glob("*.whl")
        command = ["python", "-m", "pip", "install", "--no-deps", "--force-reinstall", wheel]
        assert run(*command, **on_node).returncode == 0

    def rayenv(*words):
        result = run("rayenv", *words, "--json", **on_node)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    install("build/first-release/dist")
    assert not (packages / "rayenv/_fetch").exists()
    with WebServer(folder) as web:
        cases = cases_for(folder, web)
        for env, _, _ in cases.values():
            (folder / "env.json").write_text(json.dumps(env))
            assert rayenv("prepare", folder / "env.json")["pinned"]
    stored = {item["path"] for item in rayenv("cache")["items"]}

    install("build/dist")
    assert list(folder.glob("store/store/v1/uv/shelf/cache-*")) != []
    assert {item["path"] for item in rayenv("cache")["items"]} == stored
    assert rayenv("cache", "verify")["damaged"] == []
    expected = {name: value for name, (_, _, value) in cases.items()}
    for _ in range(2):  # The first cluster migrates the store, and the second uses the result.
        assert json.loads(run_driver(LOOK.format(cases=cases), **on_node)) == expected
    assert list(folder.glob("store/store/v1/uv/shelf/cache-*")) == []
    assert len(list(folder.glob("store/store/v1/conda/*/*/env"))) == 1


def test_a_plugin_compiled_with_the_sdk_of_the_first_release_works(start_agent, folder):
    sdk = CHECKOUT / "build/first-release/source/plugin_api"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{sdk}/include", f"-o{folder}/hello.so"]
    subprocess.run([*command, sdk / "example/hello.cc"], check=True)
    for in_process in (False, True):
        section = {"load": f"{folder}/hello.so", "in_process": in_process}
        agent = start_agent(
            config={"plugins": {"hello": section | {"options": {"greeting": "Hi"}}}}
        )
        assert agent.create_worker("w", {"hello": {}}).env["HELLO_GREETING"] == b"Hi, worker w"
