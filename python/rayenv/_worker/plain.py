"""Starts a worker in a new Python process. fork.py starts a forked worker."""

from __future__ import annotations

import contextlib
import sys
import traceback
import types

from .ray_script import collector_paused, compile_script, flag
from .reporter import Reporter


class PlainStart:
    def __init__(self, socket_path: str, mode: str) -> None:
        self.reporter = Reporter(socket_path, flag("worker-id"), mode.split(","))

    def prepare(self) -> types.CodeType:
        """Returns Ray's worker script, ready to run."""
        with collector_paused():
            self.reporter.hook_into_ray()
        return compile_script(sys.argv[0])

    def on_error(self) -> None:
        if not self.reporter.registered:
            with contextlib.suppress(Exception):  # The worker's own error matters more.
                cause = traceback.format_exc(limit=-3)
                self.reporter.tell("failed", worker_id=self.reporter.worker_id, cause=cause)

    def on_exit(self) -> None:
        """A plain start takes longer than an exit, so the agent need not pace such starts."""
