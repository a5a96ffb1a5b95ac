"""Broken numbers never reach a commit, and each update reports how healthy it was."""

import pytest
import torch

from tests.harness import read_jsonl, train, write_jsonl
from tests.standin import Answer
from tgrpo.core.errors import InputError
from tgrpo.models.base import StepResult
from tgrpo.models.examples import Batch, Clip, Example
from tgrpo.models.metrics import update_metrics
from tgrpo.session.configuring import Invocation
from tgrpo.session.folders import hold_folder
from tgrpo.session.training_plan import plan_training

NAN = float("nan")


@pytest.mark.parametrize("broken", ["backward pass", "gradient norm", "weights"])
@pytest.mark.slow
def test_a_broken_update_stops_the_run_which_goes_on_with_a_changed_optimizer(hosted, standin, broken):
    apply = standin.trio.apply

    async def breaking(run, kind, payload):
        result, is_broken = await apply(run, kind, payload), bool(hosted.metrics())
        if is_broken and kind == "optimize_step" and broken == "gradient norm":
            result["metrics"]["grad_norm"] = NAN
        elif is_broken and kind == {"backward pass": "forward_backward", "weights": "forward"}.get(broken):
            row = result["loss_fn_outputs"][0]["logprobs"]
            row["data"] = torch.full(row["shape"], NAN).numpy().tobytes()
        return result

    standin.trio.apply = breaking
    error = hosted.run(*train(steps=2), status=3).err
    assert all(words in error for words in ("not finite", "likely cause", "--set optimizer.learning_rate=4e-06"))
    assert (len(hosted.metrics()), len(standin.trio.saves)) == (1, 2)

    standin.trio.apply = apply
    hosted.run(*error.rpartition("run: tgrpo ")[2].split(), "--set", "optimizer.beta2=0.9")
    is_taken_back = broken != "weights"  # the others showed before the optimizer had touched the weights of step 1
    assert [step["train/learning_rate"] for step in hosted.metrics()] == [4e-6 if is_taken_back else 4e-5, 4e-6]
    assert standin.trio.audit(hosted.checkpoint(2)["state_path"])["updates"] == 2
    assert hosted.metrics()[-1]["spend/sampler_calls"] == standin.world.calls["sample"]
    assert is_taken_back or not standin.world.bought_again()
    assert "different experiment" in hosted.run("train", "--run-name", "run", "--learning-rate", 0.01, status=2).err


@pytest.mark.parametrize(
    "slip", ["optimizer.learning_rate=4e5", "optimizer.learning_rate=0.4", "optimizer.weight_decay=1e5"]
)
def test_a_rate_that_would_ruin_the_model_is_refused(slip):
    write_jsonl("datasets/train.jsonl", [{"query": "Why?"}])
    with pytest.raises(InputError, match="For the usual") as refusal:
        plan_training(Invocation.from_command(None, [slip], {}), dry_run=True)
    plan_training(Invocation.from_command(None, [slip, str(refusal.value).rpartition("--set ")[2]], {}), dry_run=True)


@pytest.mark.slow
def test_a_run_that_began_at_a_ruinous_rate_is_taken_back_to_its_start(hosted, standin):
    hosted.run(*train(steps=1))
    with hold_folder(hosted.run_folder()) as folder:
        experiment = folder.journal.fact("experiment")
        experiment["config"]["optimizer"]["learning_rate"] = 4e5
        folder.journal.set_facts(experiment=experiment)
    advice = hosted.run("train", "--run-name", "run", status=2).err.rpartition("add ")[2].split()
    hosted.run("train", "--run-name", "run", *advice, "--max-steps", 2)
    assert (len(hosted.metrics()), standin.world.bought_again()) == (2, {})
    assert len(read_jsonl(hosted.run_folder() / "taken-back/train.jsonl")) == 1


def test_an_update_after_which_nothing_is_answered_can_be_taken_back(hosted, standin):
    def babble(request):
        is_ruined = len(standin.trio.optimizer_steps) == 2
        sequence = {"text": None, "tokens": [5, 2], "logprobs": [-1.0, -1.0], "stop_reason": "stop"}
        return is_ruined and Answer({"sequences": [sequence], "usage": {"input_tokens": 1, "output_tokens": 2}})

    standin.world.intercept["sample"] = babble
    error = hosted.run(*train(steps=6), status=3).err
    assert "The answers stopped after the update of step 2" in error
    hosted.run(*error.rpartition("run: tgrpo ")[2].split(), "--max-steps", 3)
    assert [step["train/learning_rate"] for step in hosted.metrics()] == [4e-5, 4e-6, 4e-6]
    assert standin.trio.audit(hosted.checkpoint(3)["state_path"])["max_lag"] == 0
    assert ["4e-05" in str(step) for step in standin.trio.optimizer_steps[2:]] == [True, False, False]  # a replay first


def test_a_gap_between_sampler_and_trainer_is_warned_of_once_and_plotted(hosted, lower_trainer_logprobs):
    lower_trainer_logprobs(0.5)
    assert hosted.run(*train(steps=2)).err.count("differ from the sampler's by 0.50") == 1
    assert all(0.5 < step["train/entropy"] < 1 for step in hosted.metrics())
    page = hosted.reported()
    assert all(title in page for title in ("Loss", "Entropy", "Sampler against trainer"))


def test_the_reported_loss_is_the_one_that_is_trained():
    examples = [Example(tokens=[1, 2, 3], spans=[(1, 3)], logprobs=[-1, -1], advantage=value) for value in (2, -1)]
    result = StepResult([[-1, -0.5], [-2, -1]], gradient_norm=3)
    plain = update_metrics([Batch(examples=examples, divisor=4)], [result])
    assert (plain["train/loss"], plain["train/logprob_gap"], plain["train/grad_norm"]) == (0, 1.5 / 4, 3)
    clipped = update_metrics([Batch(examples=examples, divisor=4, clip=Clip())], [result])
    assert clipped["train/loss"] == pytest.approx(-(2 * (1 + 1.2) - (0.8 + 1)) / 4)
