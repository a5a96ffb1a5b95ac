"""Seeded schedules of faults, on real processes. A run must come out of each as if nothing had happened."""

import random
import signal
import sys
import threading
from collections import Counter
from contextlib import suppress
from itertools import product

from tests.harness import RedisServer, Workspace, read_jsonl, train, wait_until
from tests.standin import StandIn

SLOTS = {"rollout": 4, "judge": 3, "score": 2, "trainer": 2}
MOMENTS = ("before", "after")
FAULTS = [
    *(("kill", role) for role in ("rollout", "judge", "score", "trainer", "coordinator")),
    *(("kill_trainer_at", *at) for at in product(("optimize_step", "save_state", "save_weights"), MOMENTS)),
    *(("fail_event", *at) for at in product(("forward_backward", "optimize_step", "save_state"), MOMENTS)),
    *(("crash_at_commit", moment) for moment in MOMENTS),
    ("freeze_trainer",),
    ("restart_redis",),
    ("lose_texts",),
    ("kill_holding_a_reservation",),
]
_BUDGET = {"budget__max_tokens": 10**12}  # never reached, but every call makes a reservation
_CRASHING = """
import os, sys
from tgrpo.cli.main import main
from tgrpo.training import run

commit = run.add_commit

def crashing(journal, record, groups=()):
    moment = open("crash").read() if os.path.exists("crash") and groups else None
    if moment != "before":
        commit(journal, record, groups)
    if moment:
        os.remove("crash")
        os.kill(os.getpid(), 9)

run.add_commit = crashing
main()
"""


def schedule(seed):
    """Seeds 3n, 3n + 1 and 3n + 2 have every fault between them."""
    return random.Random(seed // 3).sample(FAULTS, len(FAULTS))[seed % 3 :: 3]


class Chaos:
    def __init__(self, workspace, standin, redis, seed, agent=""):
        self.workspace, self.standin, self.redis, self.random = workspace, standin, redis, random.Random(seed)
        self.staleness, self.processes, self.agent = seed % 2, {}, agent

    def start(self, role, steps=1000):
        if role == "coordinator":
            arguments = train(steps, pipeline__max_staleness=self.staleness, agent__function=self.agent, **_BUDGET)
            program = [sys.executable, "-c", _CRASHING]
            self.processes[role] = self.workspace.start(*arguments, program=program, TGRPO_REDIS_URL=self.redis.url)
        else:
            arguments = ["worker", role, "--concurrency", SLOTS[role], *["--allow", self.agent] * bool(self.agent)]
            self.processes[role] = self.workspace.start(*arguments, TGRPO_REDIS_URL=self.redis.url)
        return self.processes[role]

    def wait(self, condition):
        coordinator = self.processes["coordinator"]
        with suppress(AssertionError):
            wait_until(lambda: condition() or coordinator.poll() is not None)
        assert condition(), "\n".join(f"{role}: {process.err[-500:]}" for role, process in self.processes.items())

    def wait_for_a_commit(self):
        done = self.steps()
        self.wait(lambda: self.steps() > done)

    def steps(self):
        log = self.workspace.run_folder() / "train.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    def wait_for_calls(self, service, most=10):
        calls = self.standin.world.calls
        target = calls[service] + self.random.randint(1, most)
        self.wait(lambda: calls[service] >= target)

    def at_event(self, kind, moment, action):
        happened = threading.Event()

        def hook(*event):
            if event != (kind, moment) or happened.is_set():
                return False
            failed = action()
            happened.set()
            return failed

        self.standin.trio.on_event = hook
        self.wait(happened.is_set)

    def kill(self, role):
        self.wait_for_calls({"rollout": "sample", "trainer": "events"}.get(role, "judge"))
        self.processes[role].kill()
        self.processes[role].wait()
        self.start(role)

    def kill_trainer_at(self, kind, moment):
        self.at_event(kind, moment, self.processes["trainer"].kill)
        self.start("trainer")

    def fail_event(self, kind, moment):
        self.at_event(kind, moment, lambda: True)

    def crash_at_commit(self, moment):
        (self.workspace.folder / "crash.new").write_text(moment)
        (self.workspace.folder / "crash.new").rename(self.workspace.folder / "crash")
        self.processes["coordinator"].ends_with(-9)
        self.start("coordinator")

    def freeze_trainer(self):
        """It wakes with its own gradient pending, while its replacement is in the middle of the same step."""
        frozen = self.processes["trainer"]
        self.at_event("forward_backward", "after", lambda: frozen.send_signal(signal.SIGSTOP))
        self.start("trainer")
        self.at_event(
            self.random.choice(("optimize_step", "save_weights")), "after", lambda: frozen.send_signal(signal.SIGCONT)
        )
        self.wait_for_a_commit()
        frozen.terminate()
        frozen.ends_with(0)

    def restart_redis(self):
        self.wait_for_calls("judge")
        self.redis.restart_empty()

    def lose_texts(self):
        """In the middle of a group's matches, so that at least its score job refers to answers that are gone."""
        client = self.redis.client
        self.wait_for_calls("judge")
        wait_until(lambda: (pieces := client.keys("tgrpo:run:*:piece:*")) and client.delete(*pieces))

    def kill_holding_a_reservation(self):
        """The dead worker's reservations must be given up, or they would take room in the budget for good."""
        client, world = self.redis.client, self.standin.world
        alive = wait_until(lambda: client.keys("tgrpo:run:*:alive"))[0]
        calls = alive.removesuffix(b"alive") + b"budget:" + wait_until(lambda: client.get(alive)) + b":calls"
        usual, world.latency["judge"] = world.latency["judge"], 3
        self.wait_for_calls("judge", most=1)
        self.processes["judge"].kill()
        self.processes["judge"].wait()
        world.latency["judge"] = usual

        def held():
            return {call for call, holder in client.hgetall(calls).items() if b"match-" in holder}

        orphans = held()
        assert orphans
        self.start("judge")
        self.wait(lambda: not orphans & held())


def outcome(workspace, standin, steps):
    """All that a run is for: what its final state was trained on, and its output files."""
    updates = standin.trio.saves[workspace.checkpoint(steps)["state_path"]].updates
    unsteady = ("time/", "spend/", "judge/requests", "judge/errors", "judge/input_", "judge/output_")
    metrics = [
        {name: value for name, value in step.items() if not name.startswith(unsteady)} for step in workspace.metrics()
    ]
    return updates, metrics, read_jsonl(workspace.run_folder() / "judge.jsonl")


def survive(seed, folder, agent="", faults=()):
    """`agent` names a user's. Raises AssertionError if the run was harmed.

    Returns its steps, and the calls that were paid for again."""
    faults = faults or schedule(seed)
    with (
        StandIn(0.004) as standin,
        RedisServer() as redis,
        Workspace(folder / "chaos", standin.environment()) as workspace,
    ):
        standin.world.random.seed(seed)
        standin.world.failure_rate = dict.fromkeys(("sample", "search", "reader", "judge"), 0.2)
        workspace.write_questions(200)
        chaos = Chaos(workspace, standin, redis, seed, agent)
        for role in (*SLOTS, "coordinator"):
            chaos.start(role)
        for name, *arguments in faults:
            getattr(chaos, name)(*arguments)
            chaos.wait_for_a_commit()
        chaos.processes["coordinator"].send_signal(signal.SIGINT)
        chaos.processes["coordinator"].ends_with(130)
        steps = chaos.steps() + 2
        chaos.start("coordinator", steps).ends_with(0)
        actual, again = outcome(workspace, standin, steps), standin.world.bought_again()

    with StandIn() as standin, Workspace(folder / "calm", standin.environment()) as workspace:
        workspace.write_questions(200)
        workspace.run(*train(steps, pipeline__max_staleness=chaos.staleness, agent__function=agent))
        assert actual == outcome(workspace, standin, steps), faults
    assert len(actual[0]) == len(actual[1]) == steps

    # A slot has one call in flight. Redis may also hold a result of each that is not journalled yet.
    counts = Counter(("kill", "judge") if fault == ("kill_holding_a_reservation",) else fault for fault in faults)
    in_flight = {role: SLOTS[role] * (counts["kill", role] + 2 * counts[("restart_redis",)]) for role in SLOTS}
    assert again["judge"] <= in_flight["judge"], (again, faults)
    assert again["sample"] + again["search"] + again["reader"] <= in_flight["rollout"], (again, faults)
    return steps, again
