"""The parts of bench.py that time whole loops of work: edit and run, submit, and load a model."""

import json
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import ray

from support.cluster import SMALL
from support.common import CHECKOUT, from_folder, make_wheel, write_files
from support.ml import MODEL, SCALE_TO_ZERO, await_no_replicas
from support.servers import WebServer

ROWS = {
    "later": "A later job's first actor: edited `working_dir`, the same pins (ms)",
    "later-warm": "The same, from a driver that has imported pydantic before `ray.init()` (ms)",
    "uv-first": "The same under `uv run` (ms)",
    "uv-next": "That job's next actor (ms)",
    "uv-package": "A later job's first actor, if the uv project is also a package (ms)",
    "submit": "`ray job submit`, to the first actor's result (ms)",
    "torch": "A later job's first actor that imports sentence-transformers, with `auto` (ms)",
    "no-template": "The same with no template yet, and a list of preloads (ms)",
    "serve": "Serve's scale from zero with all-MiniLM-L6-v2, with `auto` (ms)",
}
ML_IMPORTS = "import torch, sentence_transformers\n"
DRIVER = """
import json, time, ray
{before}
ray.init({address!r}, runtime_env={env!r}, logging_level="error")
@ray.remote(num_cpus=0)
class Actor:
    def number(self):
        import app
        return app.NUMBER
times = []
for _ in range({actors}):
    started = time.time()
    actor = Actor.remote()
    assert ray.get(actor.number.remote()) == {number}
    times.append((started, time.time()))
    time.sleep(0.3)
open("{answer}", "w").write(json.dumps(times))
"""
# Ray's driver imports these at its first .remote(), under either agent.
SERIALIZERS = "import ray._common.pydantic_compat, pydantic"


class EditLoop:
    """A node, and a project whose app.py is edited before each job."""

    def __init__(self, **settings):
        self.context = ray.init(address="local", logging_level="error", **{**SMALL, **settings})
        self.folder = Path(tempfile.mkdtemp(dir=self.context.address_info["session_dir"]))
        self.answer = self.folder / "answer"
        self.number = 0

    def edit(self, imports="", files=None):
        self.number += 1
        self.answer.unlink(missing_ok=True)
        files = {"app.py": f"{imports}NUMBER = {self.number}", **(files or {})}
        return str(write_files(self.folder / "app", files))

    def driver(self, env, before="", actors=1):
        address = self.context.address_info["address"]
        return DRIVER.format(
            address=address,
            env=env,
            number=self.number,
            answer=self.answer,
            before=before,
            actors=actors,
        )

    def run(self, env, **options):
        """Returns each actor's milliseconds, from .remote() to its first result."""
        time.sleep(1)
        subprocess.run([sys.executable, "-c", self.driver(env, **options)], check=True)
        return [(end - start) * 1000 for start, end in json.loads(self.answer.read_text())]


def later_job(samples):
    loop = EditLoop()
    make_wheel(loop.folder, "tool")

    def run(before):
        env = {
            "working_dir": loop.edit("import tool\n"),
            "pip": from_folder(loop.folder, "tool==1.0"),
        }
        return loop.run(env, before=before)[0]

    run("")
    return {
        "later": [run("") for _ in range(samples)],
        "later-warm": [run(SERIALIZERS) for _ in range(samples)],
    }


def uv_run(samples):
    """The project depends on real Ray, which uv installs from downloaded wheels."""
    loop, figures = EditLoop(), {}
    uv = CHECKOUT / "build/venv/bin/uv"
    project = (
        '[project]\nname = "job"\nversion = "1"\n'
        f'requires-python = "=={platform.python_version()}"\n'
        f'dependencies = ["ray=={version("ray")}"]\n'
    )
    package = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    with WebServer(loop.folder) as web:
        index = web.publish(*(CHECKOUT / "build/bench-uv-wheels").glob("*.whl"))
        project += f'[[tool.uv.index]]\nurl = "{index}"\ndefault = true\n'
        for name, text in (("uv-first", project), ("uv-package", project + package)):
            files = {"pyproject.toml": text, "src/job/__init__.py": ""}
            subprocess.run(
                [uv, "lock", "--quiet", "--python", sys.executable],
                cwd=loop.edit(files=files),
                check=True,
            )
            command = f"{uv} run --python {platform.python_version()} python"
            jobs = [
                loop.run(
                    {"working_dir": loop.edit(), "py_executable": command},
                    before=SERIALIZERS,
                    actors=2,
                )
                for _ in range(samples + 1)
            ][1:]
            figures[name] = [first for first, _ in jobs]
            figures.setdefault("uv-next", [second for _, second in jobs])
    return figures


def submit(samples):
    from ray.job_submission import JobSubmissionClient

    loop, times = EditLoop(include_dashboard=True), []
    client = JobSubmissionClient(f"http://{loop.context.dashboard_url}")
    for _ in range(samples + 1):
        project = loop.edit()
        write_files(Path(project), {"main.py": loop.driver(None)})
        time.sleep(1)
        submitted = time.time()
        job = client.submit_job(
            entrypoint=f"{sys.executable} main.py", runtime_env={"working_dir": project}
        )
        while not client.get_job_status(job).is_terminal():
            time.sleep(2)
        times.append((json.loads(loop.answer.read_text())[0][1] - submitted) * 1000)
    return {"submit": times[1:]}


def torch(samples):
    loop, samples = EditLoop(), min(samples, 5)

    def run(preload, **variables):
        env = {"working_dir": loop.edit(ML_IMPORTS), "env_vars": variables}
        return loop.run({**env, "warm_start": {"preload": preload}})[0]

    run("auto")  # The first job teaches the node, and the second waits for the template.
    run("auto")
    named = ["torch", "sentence_transformers"]
    return {
        "torch": [run("auto") for _ in range(samples)],
        "no-template": [run(named, PYTHONPATH=f"/nowhere/{number}") for number in range(samples)],
    }


def serve(samples):
    from ray import serve

    env = {"warm_start": {"preload": "auto"}}
    ray.init(address="local", logging_level="error", runtime_env=env, **SMALL)

    @serve.deployment(autoscaling_config=SCALE_TO_ZERO)
    class Embedder:
        def __init__(self, path):
            from sentence_transformers import SentenceTransformer

            self.model = SentenceTransformer(path)

        def __call__(self, text):
            return len(self.model.encode(text))

    handle, times = serve.run(Embedder.bind(MODEL), route_prefix=None), []
    for _ in range(min(samples, 5) + 2):
        await_no_replicas("Embedder")
        time.sleep(1)
        started = time.perf_counter()
        assert handle.remote("a sentence").result() == 384
        times.append((time.perf_counter() - started) * 1000)
    serve.shutdown()
    return {"serve": times[2:]}
