"""Real Java and C++ workers get their env and their hooks."""

import shutil
import subprocess
from pathlib import Path

import ray

from support.cluster import run_driver
from support.common import CHECKOUT, make_zip, require

PROGRAMS = CHECKOUT / "tests/programs"


def call(kind, names, folder, journal, **more):
    env = {"env_vars": {"A": "job"}, "first": {"worker_env": {"B": "hook"}}, **more}
    env["working_dir"] = make_zip(folder / "app.zip", {"file": "unpacked"})
    before = f"import ray; config = ray.job_config.JobConfig(code_search_path=['{folder}/code'])"
    before += "\nimport functools; ray.init = functools.partial(ray.init, job_config=config)"
    code = f"task = ray.cross_language.{kind}_function(*{names!r}).options(runtime_env={env!r})"
    code += "\nanswer(ray.get(task.remote(), timeout=50))"
    seen = run_driver(code, journal.variables(), before)
    worker = journal.wait_for(hook="delete_for_worker")["worker"]
    hooks = ["create_for_worker", "attach_worker", "delete_for_worker"]
    assert [e["hook"] for e in journal.entries(worker=worker) if e["hook"] in hooks] == hooks
    return seen


def test_a_java_worker_gets_its_env_jars_and_hooks(folder, journal):
    require(shutil.which("javac"), "needs a JDK")
    source = 'package extra; public class Extra { public static String TEXT = "jar"; }'
    (folder / "Extra.java").write_text(source)
    for command in (
        ["javac", "-d", "code", PROGRAMS / "Look.java"],
        ["javac", "-d", "extra", "Extra.java"],
        ["jar", "cf", "extra.jar", "-C", "extra", "."],
    ):
        subprocess.run(command, cwd=folder, check=True)
    jars = [f"file://{folder}/extra.jar"]
    assert call("java", ["Look", "look"], folder, journal, java_jars=jars) == "job hook file jar"


def test_a_cpp_worker_gets_its_env_and_hooks(folder, journal):
    sdk = Path(ray.__file__).parent / "cpp"
    require(sdk.exists(), "needs ray[cpp]")
    (folder / "code").mkdir()
    flags = ["-std=c++17", "-shared", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-I{sdk}/include"]
    # The worker finds the functions through libray_api, though look.cc uses none of its symbols.
    library = ["-Wl,--no-as-needed", f"-L{sdk}/lib", "-lray_api"]
    build = ["g++", *flags, PROGRAMS / "look.cc", *library, "-ocode/look.so"]
    subprocess.run(build, cwd=folder, check=True)
    assert call("cpp", ["look"], folder, journal) == "unpacked job hook"
