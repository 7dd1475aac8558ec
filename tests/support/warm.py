"""Starts actors on the node that this process is connected to, and tells which were forked."""

import os
from dataclasses import dataclass

import psutil
import ray

from support.common import TIMEOUT_S, is_alive


@ray.remote(num_cpus=0)
class Actor:
    def call(self, function):
        return function()


@dataclass
class Started:
    actor: object
    pid: int = 0
    template: int | None = None  # The pid of the worker's template, or None after a plain start.

    def ask(self, function):
        return ray.get(self.actor.call.remote(function), timeout=TIMEOUT_S)


def start_all(envs, **options):
    workers = [Started(Actor.options(runtime_env=env, **options).remote()) for env in envs]
    for worker in workers:
        worker.pid, parent = worker.ask(lambda: (os.getpid(), os.getppid()))
        if psutil.Process(parent).name() in ("rayenv-template", "rayenv-launch"):
            worker.template = parent
    return workers


def start(env, **options):
    return start_all([env], **options)[0]


def named(name):
    """Returns the pids of this process's live descendants that have the name."""
    everyone = psutil.Process().children(recursive=True)
    return {each.pid for each in everyone if is_alive(each.pid) and name_of(each.pid) == name}


def name_of(pid):
    try:
        return psutil.Process(pid).name()
    except psutil.NoSuchProcess:
        return None
