"""A real Ray driver that is the child of a memory-limited worker, as under `ray job submit`."""

from pathlib import Path

from support.cluster import run_driver
from support.guest import MIB, in_guest

pytestmark = in_guest

# This driver puts more than the memory limit into the object store, waits until the unused room
# has been taken back, and then exceeds the limit with its heap.
DRIVER = """
import ray, sys, time
ray.init(address=sys.argv[1], log_to_driver=False)
kept = [ray.put(b"x" * (20 * 2**20)) for _ in range(16)]
time.sleep(3)
print("PUT", len(kept), flush=True)
heap = b"x" * (300 * 2**20)
"""
JOB = """
import subprocess, sys
@ray.remote(runtime_env={{"cgroup": {{"memory": "300Mi"}}}}, max_retries=0)
def supervise():
    address = ray.get_runtime_context().gcs_address
    with open({output!r}, "w") as output:
        subprocess.run([sys.executable, "-c", {driver!r}, address], stdout=output, stderr=output)
try:
    answer(ray.get(supervise.remote()))
except ray.exceptions.WorkerCrashedError:
    answer("killed")
"""


def test_the_memory_limit_counts_a_childs_heap_but_not_its_puts(folder: Path) -> None:
    job = JOB.format(output=str(folder / "output"), driver=DRIVER)
    settings = {
        "object_store_memory": 400 * MIB,
        "_system_config": {"enable_worker_prestart": False},
    }
    assert run_driver(job, {"RAYENV": "1"}, init=settings) == "killed"
    assert "PUT 16" in (folder / "output").read_text()
