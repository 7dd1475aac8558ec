"""Real packages give the same results under Ray's agent and rayenv. Run `scripts/test real`."""

import json
import os

import pytest

from support.cluster import run_driver
from support.common import CHECKOUT, from_folder, make_tar, write_files

WHEELS = CHECKOUT / "build/real-wheels"
NUMPYS = sorted(wheel.name.split("-")[1] for wheel in WHEELS.glob("numpy-*"))


def under_both_agents(code, env):
    """Runs the code in a task with the env under each agent, and returns the code's `result`."""
    script = f"""
import json
def look():
    exec({code!r}, names := {{}})
    return names["result"]
answer(json.dumps(ray.get(ray.remote(look).remote())))"""
    # The store must be at its default path, below a hidden folder in the home folder.
    assert "RAYENV_CACHE_DIR" not in os.environ
    stock, ours = (
        json.loads(run_driver(script, {"RAYENV": switch}, init={"runtime_env": env}, timeout=800))
        for switch in "01"
    )
    assert ours == stock
    return ours


def test_llama_index_reads_and_splits_the_working_dir(folder):
    text = " ".join(f"This is sentence number {number}." for number in range(60))
    project = write_files(folder / "app", {"documents/a.txt": text, "documents/b.txt": "Short."})
    code = """
import os
from llama_index.core import SimpleDirectoryReader
from llama_index.core.node_parser import SentenceSplitter
documents = SimpleDirectoryReader(os.path.abspath("documents")).load_data()
splitter = SentenceSplitter(chunk_size=64, chunk_overlap=0)
result = {each.metadata["file_name"]: splitter.split_text(each.text) for each in documents}"""
    env = {"working_dir": str(project), "pip": from_folder(WHEELS, "llama-index-core")}
    chunks = under_both_agents(code, env)
    assert chunks["b.txt"] == ["Short."]
    assert len(chunks["a.txt"]) > 1 and " ".join(chunks["a.txt"]) == text


@pytest.mark.parametrize("field", ["pip", "uv"])
def test_nvidia_wheels_of_the_node_and_of_the_env_are_one_package(field):
    """`scripts/test real` gives the node nvidia-nvtx-cu12."""
    code = """
import ctypes, os, nvidia.cuda_runtime, nvidia.nvtx
beside = os.path.dirname(nvidia.cuda_runtime.__file__) + "/lib/../../nvtx/lib/libnvToolsExt.so.1"
version = ctypes.c_int()
runtime = ctypes.CDLL(os.path.dirname(nvidia.cuda_runtime.__file__) + "/lib/libcudart.so.12")
runtime.cudaRuntimeGetVersion(ctypes.byref(version))
parts = sorted(set(os.listdir(*nvidia.__path__)) - {"__pycache__"})
result = [parts, hasattr(ctypes.CDLL(beside), "nvtxMarkA"), version.value]"""
    env = {field: from_folder(WHEELS, "nvidia-cuda-runtime-cu12==12.1.105")}
    assert under_both_agents(code, env)[:2] == [["__init__.py", "cuda_runtime", "nvtx"], True]


EXTENSION = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools", "numpy"]\n',
    "setup.py": """import numpy, setuptools
macros = [("BUILT_WITH", f'"{numpy.__version__}"')]
module = setuptools.Extension("ramp", ["ramp.c"], [numpy.get_include()], macros)
setuptools.setup(name="ramp", version="1.0", ext_modules=[module])""",
    "ramp.c": """#include <numpy/arrayobject.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ramp"};
PyMODINIT_FUNC PyInit_ramp(void) {
  import_array();
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "BUILT_WITH", BUILT_WITH);
  PyModule_AddObject(module, "VALUES", PyArray_Arange(0, 3, 1, NPY_LONG));
  return module;
}""",
}


@pytest.mark.parametrize("switch", "01", ids=["stock", "rayenv"])
def test_two_jobs_build_an_extension_against_their_own_numpy(folder, switch):
    assert [version[0] for version in NUMPYS] == ["1", "2"]
    make_tar(folder / "ramp-1.0.tar.gz", {f"ramp-1.0/{n}": text for n, text in EXTENSION.items()})
    envs = []
    for version in NUMPYS:
        pin = str(write_files(folder, {version: f"numpy=={version}"}) / version)
        lines = [f"--find-links {folder}", "ramp==1.0", f"numpy=={version}"]
        variables = {"PIP_CONSTRAINT": pin, "PIP_BUILD_CONSTRAINT": pin}
        envs.append({"pip": from_folder(WHEELS, *lines), "env_vars": variables})
    job = """import ray, sys
ray.init(sys.argv[1], runtime_env=eval(sys.argv[2]))
def look():
    import numpy, ramp
    return ramp.BUILT_WITH, numpy.__version__, int(ramp.VALUES.sum())
print("seen", *ray.get(ray.remote(look).remote()))"""
    script = f"""import re, subprocess, sys
command = [sys.executable, "-c", {job!r}, ray.get_runtime_context().gcs_address]
outputs = [subprocess.check_output([*command, repr(env)], text=True) for env in {envs!r}]
answer(*(re.search("seen (.*)", output)[1] for output in outputs), "")"""
    seen = run_driver(script, {"RAYENV": switch}, timeout=800)
    assert seen == " ".join(f"{version} {version} 3" for version in NUMPYS)
