"""Workers that start under a Ray that skips the grant hook, or that use Ray in a setup hook."""

from support.cluster import run_driver
from support.common import write_files

# With this sitecustomize.py, Ray's compiled code calls Ray's original function, even after rayenv
# has replaced that function with the grant hook.
UNCALLED_HOOK = """
import sys
if any(word.endswith("default_worker.py") for word in sys.argv):
    import ray._private.utils as utils
    hooks = {name: value for name, value in vars(utils).items() if "num_threads" in name}
    properties = {name: property(lambda _, value=value: value) for name, value in hooks.items()}
    utils.__class__ = type("Utils", (type(utils),), properties)
"""


def test_no_user_code_runs_under_a_ray_that_does_not_call_the_grant_hook(folder):
    write_files(folder, {"sitecustomize.py": UNCALLED_HOOK})
    code = f"""
class RunsWhenUnpickled:
    def __reduce__(self):
        return open, ("{folder}/ran", "w")
payload = RunsWhenUnpickled()
class Actor:
    held = payload
errors = []
for env in [{{"env_vars": {{"A": "1"}}}}, {{"py_executable": "/bin/false"}}]:
    task = ray.remote(runtime_env=env, max_retries=0)(lambda: payload)
    actor = ray.remote(runtime_env=env)(Actor)
    for start in (task.remote, lambda: actor.remote().__ray_ready__.remote()):
        try:
            ray.get(start(), timeout=60)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.ActorDiedError) as error:
            errors.append(str(error))
answer(len(errors), "without calling the hook" in errors[1], "before it registered" in errors[3])
"""
    variables = {"RAYENV": "1", "PYTHONPATH": str(folder)}
    assert run_driver(code, variables, init={"log_to_driver": False}) == "4 True True"
    assert not (folder / "ran").exists()


def test_a_setup_hook_may_look_up_an_actor_before_any_task():
    code = """
class Registry:
    pass
registry = ray.remote(name="registry")(Registry).remote()
ray.get(registry.__ray_ready__.remote())
import pathlib, tempfile
folder = tempfile.mkdtemp(dir=os.environ["RAY_TMPDIR"])
hook = "import ray, sys\\ndef run(): sys.found = ray.get_actor('registry', 'shared')"
pathlib.Path(folder, "hook.py").write_text(hook)
variables = {"PYTHONPATH": folder, "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "hook.run"}
task = ray.remote(runtime_env={"env_vars": variables})(lambda: hasattr(sys, "found"))
answer(ray.get(task.remote(), timeout=60))
"""
    options = {"before": "import os, sys", "init": {"namespace": "shared"}}
    assert run_driver(code, {"RAYENV": "1"}, **options) == "True"
