"""Grading, the chat task, Tinker, HealthBench's evaluation and the audit, through the queue."""

import json
import random
import statistics
from pathlib import Path

import pytest

from tests.harness import read_jsonl, settings, train, wait_until, write_jsonl
from tests.standin import MODEL
from tgrpo.core.schema import Usage
from tgrpo.core.settings.environment import Environment
from tgrpo.models.chat.replies import ChatReply
from tgrpo.rewards.judges.chat import read_grade


def conversations(count, topic):
    rubrics = [{"criterion": "Advises rest.", "points": 7, "tags": []}, {"criterion": "Invents a dose.", "points": -3}]
    turns = [("user", "I feel dizzy."), ("assistant", "Since when?")]
    return [
        {
            "prompt": [{"role": role, "content": text} for role, text in [*turns, ("user", f"{topic} {n} days.")]],
            "prompt_id": f"{topic}{n}",
            "rubrics": rubrics,
        }
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("method", "backend", "judge"),
    [("pointwise", "trio", "jev"), ("pairwise", "trio", "openai"), ("mixture", "tinker", "openai")],
)
@pytest.mark.slow
def test_each_method_trains_on_healthbench_and_resumes_after_a_kill(
    hosted, standin, public_data, method, backend, judge
):
    standin.trio.answer_words = 4
    arguments = [
        *train(steps=4, reward__method=method, policy__backend=backend, judge__backend=judge),
        *("--config", "healthbench", "--data", public_data / "healthbench_100.jsonl"),
    ]
    process = hosted.start(*arguments)
    wait_until(lambda: len(standin.trio.optimizer_steps) >= 2 or process.poll() is not None)
    process.kill()
    hosted.run(*arguments)
    trained = standin.trio.audit(hosted.checkpoint(4)["state_path"].replace("tinker://", "trio://"))
    assert (trained["updates"], trained["trained_twice"], trained["spans_never_sampled"], trained["max_lag"]) == (
        4,
        0,
        0,
        0,
    )
    assert trained["weight_quality_correlation"] > 0
    for step in hosted.metrics():
        assert (step["judge/gradings"] > 0, step["judge/comparisons"] > 0) == (
            method != "pairwise",
            method != "pointwise",
        )
    assert not {"judge", "sample", "search"} & set(standin.world.bought_again())


@pytest.mark.slow
def test_healthbench_from_download_to_charts_on_tinker(hosted, standin):
    standin.trio.answer_words = 4
    for split in ("train", "val", "test"):
        standin.files[f"datasets/healthbench_{split}.jsonl"] = write_jsonl("rows", conversations(6, split)).read_bytes()
    hosted.run("data", "healthbench", "--base-url", f"{standin.url}/files")
    arguments = [
        *train(steps=3, wandb__mode="offline", pipeline__max_staleness=1),
        "--config",
        "healthbench",
        "--save-every",
        2,
    ]
    said = hosted.run(*arguments).err
    assert [word for word in ("tracker is off", "FutureWarning") if word in said] == []
    assert b"reward/pointwise" in next(hosted.run_folder().glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert ({loss["type"] for loss in standin.trio.losses}, len(standin.trio.saves)) == ({"ppo"}, 4)
    prompt = next(r.json["prompt"] for r in standin.world.requests["tinker"] if r.path.endswith("asample"))
    assert "<|im_start|>assistant\nSince when?<|im_end|>" in standin.trio.tokenizer.decode(
        prompt["chunks"][0]["tokens"]
    )
    assert standin.world.requests["judge"][0].headers["authorization"].endswith("-openai")
    line = read_jsonl(hosted.run_folder() / "judge.jsonl")[0]
    assert line["pointwise_rewards"] == pytest.approx([(7 * good - 3 * bad + 3) / 10 for good, bad in line["grades"]])
    assert line["advantages"] == pytest.approx(
        [reward - statistics.fmean(line["rewards"]) for reward in line["rewards"]]
    )

    evaluation = ["eval", "select", "run", "--judge", "openai:one", "--judge", "jev:two"]
    hosted.run(*evaluation)
    folder = Path("outputs/healthbench-eval")
    results = json.loads((folder / "run/results.json").read_text())
    means = {step: sum(by_step[step]["mean"] for by_step in results["validation"].values()) for step in ("0", "2", "3")}
    assert str(results["chosen_step"]) == max(means, key=means.get)
    tested = [request for request in standin.world.requests["judge"] if b"test " in request.body]
    assert len(tested) == 2 * 6 * len({0, results["chosen_step"]})  # the start is tested too
    assert [score["questions"] for score in results["test"].values()] == [6, 6]
    assert [(folder / name).read_bytes()[:4] for name in ("test.pdf", "validation.png")] == [b"%PDF", b"\x89PNG"]


@pytest.mark.slow
def test_the_audit_and_its_paid_studies_reach_the_report(hosted, standin):
    standin.judges.position_bias, standin.judges.length_bias = 2, 2
    hosted.run(*train(steps=1, questions=8, group=8, task__kind="chat"))
    calls = standin.world.calls.copy()
    assert "Position bias" in hosted.run("audit", "run").out
    assert standin.world.calls == calls

    paid = ["audit", "run", "--swap", "--judge", "openai:other", "--sample", 40, "--length-bias", 5, "--json"]
    swapped, other, sampled, rephrased = json.loads(hosted.run(*paid).out)["studies"].values()
    assert swapped["same_winner"] < 0.8 < other["same_winner"]
    assert (sampled["answers"], sampled["pooled_spearman"] > 0.2) == (5 * 16, True)
    assert rephrased["mean_at_2x"] > rephrased["mean_at_0.5x"]
    page = hosted.reported()
    assert all(text in page for text in ("Position bias", "Replayed under openai:other", "friedman_p"))


@pytest.mark.slow
def test_rank_with_soft_verdicts_and_a_judge_without_probabilities(hosted, standin):
    draws = random.Random(0)
    qualities = [[round(draws.gauss(0, 1), 2) for _ in range(8)] for _ in range(30)]
    write_jsonl(
        "groups.jsonl",
        [
            {"query": f"q{n}", "answers": [f"[[q={q:+.2f} #g{n}s{k}]]" for k, q in enumerate(group)]}
            for n, group in enumerate(qualities)
        ],
    )

    def rank(**values):
        process = hosted.run("rank", "groups.jsonl", *settings(**values))
        lines = [json.loads(line) for line in process.out.splitlines()]
        fidelity = statistics.fmean(
            statistics.correlation(q, line["advantages"]) for q, line in zip(qualities, lines, strict=True)
        )
        return fidelity, {line["requests"] for line in lines}, "Bradley-Terry" in process.err

    assert rank(reward__schedule="sparse", reward__matches=12) == (pytest.approx(0.9, abs=0.06), {12}, False)
    assert rank(reward__verdicts="soft", judge__backend="openai", judge__model="m", judge__logprobs=False) == (
        pytest.approx(0.89, abs=0.06),
        {28},
        True,
    )


@pytest.mark.parametrize(
    "text", ['{"scores": {"1": 2}}', '{"scores": [2, 3]}', '{"scores": [1, null]}', '{"scores": 4}']
)
def test_a_missing_or_impossible_score_is_a_failure_and_never_a_zero(text):
    with pytest.raises(ValueError, match=r"each of 2 rubrics|number"):
        read_grade(2, ChatReply(text, [], Usage()))


def test_grading_refuses_questions_without_rubrics_before_any_work(hosted, standin):
    write_jsonl("datasets/train.jsonl", [{"query": "a", "rubrics": "b"}, {"id": "bare", "query": "c"}])
    assert (
        "question bare"
        in hosted.run("train", "--base-model", MODEL, *settings(reward__method="pointwise"), status=2).err
    )


def test_a_vendors_key_goes_only_to_that_vendor():
    def key(url):
        environment = Environment(tournament_judge_api_url=url, openai_api_key="o", openrouter_api_key="r")
        return environment.judge_access("chat")[1].get_secret_value()

    assert [key(f"https://{host}/v1") for host in ("api.openai.com", "openrouter.ai/api", "example.org")] == [
        "o",
        "r",
        "",
    ]
