"""TRL's own GRPOTrainer, with tournaments as its reward."""

import json
import socket
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest

from tests.standin import MODEL, Answer

SCRIPT = Path(__file__).with_name("trl_user.py")
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture
def user(local, standin):
    """A workspace whose judge prefers the answer that sorts first, so that each reward is known."""

    def judge(request):
        body = request.json
        first_wins = body["state"]["answer_1"] < body["state"]["answer_2"]
        ((name, question),) = body["questions"].items()
        winner, loser = list(question["criteria"])[:: 1 if first_wins else -1]
        choice = {"type": "choice", "choice": winner, "probabilities": {winner: 0.9, loser: 0.1}}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return Answer({"model": body["model"], "answers": {name: choice}, "usage": usage})

    standin.world.intercept["judge"] = judge
    local.environment |= standin.environment()
    return local


def seen_by(process):
    return json.loads(Path(f"process-{process}.json").read_text())


def assert_whole_groups_were_judged_once(groups, standin):
    asked = [request.json["state"] for request in standin.world.requests["judge"]]
    assert len(asked) == 6 * len(groups)
    for group in groups:
        (question,) = {sample["question"] for sample in group}
        answers = [sample["answer"].strip() for sample in group]
        matches = [state for state in asked if question in state["question"]]
        assert Counter(frozenset((state["answer_1"], state["answer_2"])) for state in matches) == Counter(
            map(frozenset, combinations(answers, 2))
        )
        assert all(f"Mentions {question.split()[-1]}" in state["rubrics"] for state in matches)
        wins = [sum(answer < other for other in answers) for answer in answers]
        assert [sample["reward"] for sample in group] == pytest.approx([won / 3 for won in wins])


def test_trl_trains_a_real_model_on_whole_groups_and_their_rubrics(user, standin):
    user.start(SCRIPT, MODEL, 4, 2, program=[sys.executable]).ends_with(0, seconds=900)
    seen = seen_by(0)
    assert [len(group) for group in seen["calls"]] == [4, 4]
    assert_whole_groups_were_judged_once(seen["calls"], standin)
    assert [step["rewards/tournament/mean"] for step in seen["log"][:2]] == pytest.approx([0.5, 0.5])
    assert seen["weight_change"] > 0


def test_a_group_that_trl_splits_between_two_processes_is_judged_whole_and_once(user, standin, tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    launcher = user.start(*launch, SCRIPT, tiny_model, 2, 2, program=torchrun, GLOO_SOCKET_IFNAME=LOOPBACK)
    try:
        launcher.ends_with(0, seconds=900)
    finally:
        launcher.terminate()  # if it were killed, its two processes would stay
        launcher.wait()

    first, second = seen_by(0), seen_by(1)
    assert [len(half) for half in first["calls"] + second["calls"]] == [2] * 4
    groups = [one + other for one, other in zip(first["calls"], second["calls"], strict=True)]
    assert_whole_groups_were_judged_once(groups, standin)
    assert first["weight_change"] == pytest.approx(second["weight_change"])
    assert first["weight_change"] > 0


def test_trl_goes_on_through_changed_prompts_unfinished_rollouts_and_single_evaluations(user, standin, tiny_model):
    script = SCRIPT.with_name("trl_agent_user.py")
    said = user.start(script, tiny_model, program=[sys.executable]).ends_with(0, seconds=900).err
    training, evaluation = seen_by(0)
    by_topic = {topic: [sample for sample in training if topic in sample["question"]] for topic in ("tides", "dice")}
    assert [sample["reward"] for sample in by_topic["dice"] + evaluation] == [None] * 6
    assert "prompts differ" in said
    assert "num_generations_eval" in said

    unfinished = [sample for sample in by_topic["tides"] if sample["ends_on_a_tool"]]
    answered = [sample for sample in by_topic["tides"] if not sample["ends_on_a_tool"]]
    assert (len(unfinished), len(answered)) == (2, 2)
    assert max(sample["reward"] for sample in unfinished) < min(sample["reward"] for sample in answered)
    assert {b"Let me search" in request.body for request in standin.world.requests["judge"]} == {False}
