"""Checks random requests, workers and host deaths against a model. $SEED is the random seed."""

import collections
import os
import random

import pytest

from support.agent import SetupFailed
from support.common import until

ENVS = [{"first": {"number": number}, "last": {}} for number in range(4)]
STEPS = {"create": 5, "delete": 6, "start": 3, "end": 4, "kill": 1}


def test_an_env_lives_exactly_as_long_as_its_references_and_workers(agent, journal):
    dice = random.Random(int(os.environ.get("SEED", "1")))
    references, workers, ids = [0] * len(ENVS), {}, {}

    def is_as_modelled():
        wanted = {ids[n]: references[n] for n in ids if references[n] or n in workers.values()}
        lives = collections.Counter()
        for entry in journal.entries(plugin="first"):
            if change := {"create": 1, "delete_env": -1}.get(entry["hook"]):
                lives[entry["detail"]] += change
                assert lives[entry["detail"]] in (0, 1)
        listed = {env.id: env.references for env in agent.envs_in_use()}
        return listed == wanted and set(+lives) == set(wanted)

    for step, action in enumerate(dice.choices(list(STEPS), STEPS.values(), k=200)):
        number = dice.randrange(len(ENVS))
        if action == "create":
            agent.create(ENVS[number], job=f"0{dice.randrange(3)}000000")
            references[number] += 1
        elif action == "delete" and references[number]:
            agent.delete(ENVS[number])
            references[number] -= 1
        elif action == "delete":
            with pytest.raises(SetupFailed, match="no reference"):
                agent.delete(ENVS[number])
        elif action == "start":
            agent.create_worker(f"w{step}", ENVS[number])
            workers[f"w{step}"] = number
        elif action == "end" and workers:
            worker = dice.choice(list(workers))
            agent.call("DeleteForWorker", worker_id=worker)
            del workers[worker]
        elif action == "kill":
            # An interrupted delete would run again, so wait until the host has finished each one.
            deletes = len(journal.entries(plugin="first", hook="delete_env"))
            until(lambda deletes=deletes: agent.all_logs().count("deleted env") == deletes)
            agent.kill_host()
        if action in ("create", "start") and number not in ids:
            ids[number] = journal.entries(hook="create")[-1]["detail"]
        until(is_as_modelled)
        assert set(agent.workers()) == set(workers)
    assert len(journal.entries(plugin="first", hook="delete_env")) > 4
