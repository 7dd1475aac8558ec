"""Reads the journal in which the probe plugins (tests/plugins/probe.cc) record their hook calls."""

import json

from support.common import BUILT, until

PROBES = ("first", "second", "last")


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()

    def variables(self):
        """Returns the variables that load the probe plugins and point them at this journal."""
        plugins = {f"RAY_RUNTIME_ENV_PLUGIN_{p.upper()}": str(BUILT / f"{p}.so") for p in PROBES}
        return {"PROBE_JOURNAL": str(self.path), **plugins}

    def entries(self, **wanted):
        entries = [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def calls(self, **wanted):
        return [f"{entry['plugin']}.{entry['hook']}" for entry in self.entries(**wanted)]

    def wait_for(self, **wanted):
        return until(lambda: self.entries(**wanted))[-1]
