"""Every use that daemonsets make of Ray's private API."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import ray
from ray._private.internal_api import node_stats
from ray.core.generated import autoscaler_pb2, common_pb2, gcs_pb2

HEAD_RESOURCE = "node:__internal_head__"
KV_NAMESPACE = b"rayenv"
TIMEOUT_S = 10


def gcs() -> Any:
    return ray._private.worker.global_worker.gcs_client


def load(key: str) -> bytes | None:
    value: bytes | None = gcs().internal_kv_get(key.encode(), KV_NAMESPACE)
    return value


def save(key: str, value: bytes) -> None:
    gcs().internal_kv_put(key.encode(), value, True, KV_NAMESPACE)


def erase(key: str) -> None:
    gcs().internal_kv_del(key.encode(), False, KV_NAMESPACE)


def has_ended(job_id: str) -> bool:
    jobs = gcs().get_all_job_info(
        job_or_submission_id=job_id,
        skip_submission_job_info_field=True,
        skip_is_running_tasks_field=True,
        timeout=TIMEOUT_S,
    )
    return any(job.is_dead for job in jobs.values())


def actor_entry(actor_id: bytes) -> Any:
    accessor = ray._private.state.state._connect_and_get_accessor()
    found = accessor.get_actor_info(ray.ActorID(actor_id))
    return gcs_pb2.ActorTableData.FromString(found) if found else None


def is_dead(actor_id: bytes) -> bool:
    """Returns whether the actor is permanently dead. GCS forgets the oldest dead actors."""
    entry = actor_entry(actor_id)
    return entry is None or bool(entry.state == gcs_pb2.ActorTableData.DEAD)


def options_for_the_head() -> dict[str, Any]:
    """Returns the options of an actor that takes no CPU, outlives its job and always restarts."""
    has_head = any(HEAD_RESOURCE in node["Resources"] for node in ray.nodes())
    return {
        "lifetime": "detached",
        "num_cpus": 0,
        "resources": {HEAD_RESOURCE: 0.0001} if has_head else {},
        "scheduling_strategy": "DEFAULT",  # Do not inherit the caller's placement group.
        "max_restarts": -1,
    }


def cause_of_death(actor: Any) -> str:
    """Returns why the actor failed, or "" for an actor that started and was then killed."""
    entry = actor_entry(actor._actor_id.binary())
    kind = entry and entry.death_cause.WhichOneof("context")
    if not kind or kind == "actor_died_error_context":
        return ""
    context = getattr(entry.death_cause, kind)
    text = getattr(context, "formatted_exception_string", None)
    return str(text or getattr(context, "error_message", kind))


def draining_nodes() -> set[str]:
    return set(ray._private.state.state.get_draining_nodes())


def workers_on(node: Mapping[str, Any]) -> list[Any]:
    reply = node_stats(node["NodeManagerAddress"], node["NodeManagerPort"], False)
    return list(reply.core_workers_stats)


def is_driver(worker: Any) -> bool:
    return bool(worker.worker_type == common_pb2.DRIVER)


def actor_id_of(worker: Any) -> bytes | None:
    return None if not worker.actor_id or ray.ActorID(worker.actor_id).is_nil() else worker.actor_id


def autoscaler_heartbeat() -> object:
    """Returns a value that changes with each round of the autoscaler, whether v1 or v2."""
    first = gcs().internal_kv_get(b"__autoscaling_status", None)
    reply = autoscaler_pb2.GetClusterStatusReply.FromString(gcs().get_cluster_status(TIMEOUT_S))
    second = reply.autoscaling_state.last_seen_cluster_resource_state_version
    return first and json.loads(first).get("time"), second


def has_read_only_monitor() -> bool:
    """Returns whether the autoscaler's program only reports status. Call this on the head node.

    Ray runs the program in that way on a head node that has no autoscaler.
    """
    import psutil  # Ray bundles psutil, which can be imported only after Ray.

    logs = "--logs-dir=" + ray._private.worker._global_node.get_logs_dir_path()
    for process in psutil.process_iter(["cmdline"]):
        args = process.info["cmdline"] or []
        if logs in args and any("/autoscaler/" in arg for arg in args[:3]):
            return not any(arg.startswith("--autoscaling-config") for arg in args)
    return False
