"""Training on a real SkyRL server. The model is tiny and random, so this checks the updates and not what they teach."""

import json
import os
import shutil

import pytest

from tests.harness import settings, wait_until, write_jsonl
from tests.integration.skyrl_server import SkyRL
from tests.standin import Answer
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import LocalSettings, OptimizerSettings, PolicySettings
from tgrpo.models.base import SampleRequest
from tgrpo.models.examples import Batch, Example
from tgrpo.models.local.sampler import LocalSampler
from tgrpo.models.saves import origin_of
from tgrpo.models.tinker.skyrl import SkyRLSampler, SkyRLSession, SkyRLTrainer
from tgrpo.runtime.closing import closing_clients

WARM_UPDATES = 2
REQUEST = SampleRequest(tuple(range(100, 110)), max_tokens=8, seed=0, temperature=0)


@pytest.fixture(scope="module")
def model(make_model):
    return make_model(dtype="bfloat16", tie_word_embeddings=True)


@pytest.fixture(scope="module")
def skyrl(servers, model, tmp_path_factory):
    with SkyRL(servers / "skyrl", tmp_path_factory.mktemp("skyrl"), model) as server:
        yield server


@pytest.fixture
def user(hosted, standin, skyrl):
    def judge(request):
        state = request.json["state"]
        return Answer({"answers": {"winner": {"choice": "1" if state["answer_1"] < state["answer_2"] else "2"}}})

    standin.world.intercept["judge"] = judge
    os.environ |= (variables := {"TINKER_BASE_URL": skyrl.url, "TINKER_API_KEY": "tml-local"})
    hosted.environment |= variables
    write_jsonl("warm.jsonl", [{"query": f"Why {n}?", "transcript": "Because it is so."} for n in range(WARM_UPDATES)])
    return hosted


def train(model, steps, **changes):
    sizes = ["--questions-per-batch", 2, "--group-size", 4, "--lora-rank", 8, "--learning-rate", 0.01]
    task = settings(task__kind="chat", rollout__max_response_tokens=8, warm_start__path="warm.jsonl")
    rest = settings(policy__backend="tinker", swanlab__mode="disabled", pipeline__retry_wait_seconds=0.2, **changes)
    return ["train", "--run-name", "run", "--base-model", model, "--max-steps", steps, *sizes, *task, *rest]


def updates_behind(skyrl, path):
    """Counts the optimizer steps in a save's lineage, from the server's own record of requests."""
    adapter, _, name = path.removeprefix("tinker://").split("/")
    done = f"SELECT request_type, request_data FROM futures WHERE model_id = '{adapter}' AND status = 'COMPLETED'"
    count = 0
    for kind, data in ((kind, json.loads(data)) for kind, data in skyrl.query(f"{done} ORDER BY request_id")):
        if kind == "LOAD_WEIGHTS":
            count = updates_behind(skyrl, f"tinker://{data['source_model_id']}/weights/{data['checkpoint_id']}")
        count += kind == "OPTIM_STEP"
        if kind == "SAVE_WEIGHTS" and data["path"] == name:
            return count
    raise AssertionError(f"the server never saved {path}")


def optimizer_steps(skyrl):
    return skyrl.query("SELECT COUNT(*) FROM futures WHERE request_type = 'OPTIM_STEP' AND status = 'COMPLETED'")[0][0]


@pytest.mark.anyio
@pytest.mark.parametrize("staleness", [0, 1])
async def test_a_run_is_killed_after_an_optimizer_step_and_applies_each_step_once(
    user, skyrl, model, tokenizer, staleness
):
    arguments, before = train(model, 4, pipeline__max_staleness=staleness), optimizer_steps(skyrl)
    process = user.start(*arguments)
    wait_until(lambda: process.poll() is not None or optimizer_steps(skyrl) >= before + WARM_UPDATES + 2, 600)
    process.kill()
    assert process.wait() < 0, process.err
    user.start(*arguments).ends_with(0, seconds=600)

    steps = user.metrics()
    assert updates_behind(skyrl, user.checkpoint(4)["state_path"]) == WARM_UPDATES + 4
    assert [step["train/lag"] for step in steps] == [0, staleness, staleness, staleness]
    assert all(step["train/grad_norm"] > 0 for step in steps)
    # Where sampler and trainer have the same weights they agree, and a step later they do not.
    assert [step["train/logprob_gap"] > 0.1 for step in steps] == [bool(step["train/lag"]) for step in steps]

    async with closing_clients():
        sampler = SkyRLSampler(SkyRLSession(skyrl.url), PolicySettings(base_model=model, lora_rank=8), frozenset([2]))
        first, last, again = [
            await sampler.sample(Weights(state_path=user.checkpoint(step)["state_path"]), REQUEST) for step in (0, 4, 0)
        ]
    assert first == again
    assert first.logprobs != pytest.approx(last.logprobs, abs=0.01)

    assert "Wrote the adapter" in user.run("export", "run", "--output", "agent").out
    example = Example(tokens=REQUEST.prompt + last.tokens, spans=[(10, 10 + len(last.tokens))])
    local = LocalSampler(model, LocalSettings(device="cpu"), tokenizer)
    exported, base = [await local.score(Weights(sampler_path=path), example) for path in ("agent", None)]
    assert exported == pytest.approx(last.logprobs, abs=0.1)  # the server computes in bfloat16
    assert base != pytest.approx(last.logprobs, abs=0.5)


@pytest.mark.anyio
async def test_the_loss_is_ours_and_more_restores_than_slots_succeed(user, skyrl, model):
    def example(length, advantage):
        return Example(
            tokens=range(100, 104 + length), spans=[(4, 4 + length)], logprobs=[-11] * length, advantage=advantage
        )

    async def norm(*examples, divisor=20):
        await trainer.restore(Weights())
        return (await trainer.step(Batch(examples=examples, divisor=divisor), OptimizerSettings())).gradient_norm

    async with closing_clients():
        trainer = SkyRLTrainer(SkyRLSession(skyrl.url), PolicySettings(base_model=model, lora_rank=8))
        alone = await norm(example(12, -1))
        assert await norm(example(12, -1), example(3, 0)) == pytest.approx(alone, rel=0.05)
        assert await norm(example(12, -1), divisor=40) == pytest.approx(alone / 2, rel=0.05)
        # The shorter example is the start of the longer, so only tokens that count equally can cancel.
        rest = Example(tokens=range(100, 116), spans=[(7, 16)], logprobs=[-11] * 9, advantage=-1)
        assert await norm(example(12, -1), example(3, 1)) == pytest.approx(await norm(rest), rel=0.05)
        for _ in range(8):
            await trainer.restore(Weights())


def test_a_run_says_that_the_server_is_down_and_goes_on_when_it_is_back(user, skyrl, model):
    process = user.start(*train(model, 3))
    wait_until(lambda: process.poll() is not None or user.metrics(), 600)
    skyrl.stop()
    wait_until(lambda: "The training server at TINKER_BASE_URL cannot be reached" in process.err)
    skyrl.start()
    process.ends_with(0, seconds=600)
    assert updates_behind(skyrl, user.checkpoint(3)["state_path"]) == WARM_UPDATES + 3


def test_clean_lists_and_deletes_the_saves_of_a_run_that_is_gone(user, skyrl, model):
    del user.environment["PYTRIO_API_KEY"]
    user.run(*train(model, 1))
    lost = origin_of(user.checkpoint(1)["state_path"])[0]

    def listed(*flags):
        rows = map(json.loads, user.run("clean", "--json", *flags).out.splitlines())
        return [row["kept_because"] for row in rows if lost in row["path"]]

    assert listed("--delete") == ["needed"] * 4  # the warm start's and the step's, each as a state and for sampling
    shutil.rmtree(user.run_folder())
    assert (listed("--delete", "--lost-run", lost), listed()) == ([None] * 4, [])
