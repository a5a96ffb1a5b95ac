"""A stored result is returned only where nothing that a service is sent has changed."""

import os
import shutil
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from tests.conftest import BETTER, QUESTION, WORSE
from tests.harness import ROOT, write_jsonl
from tests.standin import MODEL
from tests.standin.teacher import teacher
from tgrpo.agents.jobs import ROLLOUT, SERVED, TEACH, RolloutRequest, ServedRequest
from tgrpo.core.errors import InputError
from tgrpo.core.records import Weights
from tgrpo.core.settings.config import Config, effect_of, flatten, nested
from tgrpo.core.settings.effects import Work
from tgrpo.core.settings.environment import load_environment
from tgrpo.core.settings.loading import known_keys
from tgrpo.evaluation.benchmarks.grounded import SAME_MEANING
from tgrpo.models.examples import Batch, Example
from tgrpo.models.prompting import sections
from tgrpo.rewards.jobs import ENTAIL, FIRST_RUBRICS, MATCH, EntailmentRequest, MatchRequest
from tgrpo.rewards.judges import chat
from tgrpo.runtime.keys import job_key, revision_of, settings_for
from tgrpo.runtime.kinds import Text
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation, spec_for
from tgrpo.session.folders import reading_journal
from tgrpo.session.training_plan import plan_training
from tgrpo.session.workload import Workload
from tgrpo.tools.jobs import LOOK_UP, READ_PAGE
from tgrpo.training.authoring import WRITE_QUESTIONS, Excerpt
from tgrpo.training.demo.world import make_world, warm_start_rows
from tgrpo.training.demonstrations import Demonstration
from tgrpo.training.jobs import REFERENCE, UPDATE, WARM_START, ReferenceRequest, UpdateRequest, WarmStartRequest
from tgrpo.training.run import check_same, read_experiment, recorded_experiment

BASE = flatten(Config(policy={"base_model": MODEL}, judge={"backend": "openai", "model": "m"}).model_dump())
BASE["pipeline.patience_seconds"] = 2
OTHER = {  # for the settings whose type does not show another value
    "task.kind": "citing",
    "policy.backend": "tinker",
    "local.device": "cpu",
    "local.cache_tokens": 999,
    "local.decoder": "own",
    "tools.search": "serper",
    "tools.extra": ["paper_search"],
    "tools.cache_extra": ["paper_search"],
    "tools.definitions": [{"name": "t", "server": "s", "tool": "t", "description": "", "arguments": {}}],
    "judge.backend": "jev",
    "reward.method": "pointwise",
    "reward.matches": 8,
    "reward.functions": ["checks.py:brief"],
    "budget.max_cost": 1e15,
    "optimizer.dual_clip": 2,
    "pipeline.max_staleness": 1,
    "swanlab.mode": "disabled",
}
EXAMPLE = Example(tokens=range(100, 120), spans=[(1, 20)], logprobs=[-1] * 19)
SHOWN = Demonstration(question=QUESTION, transcript=warm_start_rows(make_world())[0]["transcript"])
ASKED = RolloutRequest(question=QUESTION, weights=Weights())
JOBS = {
    ROLLOUT: ASKED,
    TEACH: ASKED,
    SERVED: ServedRequest(question=QUESTION, model="m"),
    LOOK_UP: Text(text="tides"),
    READ_PAGE: Text(text="https://example.org/tides"),
    REFERENCE: ReferenceRequest(weights=Weights(), example=EXAMPLE),
    UPDATE: UpdateRequest(
        step=1, parent=Weights(), batches=[Batch(examples=[EXAMPLE], divisor=1)], advantages=[1], rebuilds=0
    ),
    WARM_START: WarmStartRequest(demonstrations=[SHOWN], rebuilds=0),
    MATCH: MatchRequest(question=QUESTION, first=WORSE, second=BETTER),
    SAME_MEANING: Text(text=sections({"references": "Tides.", "answer": "Tides."})),
    ENTAIL: EntailmentRequest(question="Why?", claims=["Tides."], sources=["Tides."]),
    FIRST_RUBRICS: Text(text="Why?"),
    WRITE_QUESTIONS: Excerpt(title="Tides", text=make_world().towns[0].page.text, count=1),
}


def other_value(key, value):
    kind = known_keys()[key]
    if key in OTHER:
        return OTHER[key]
    if get_origin(kind) is Literal:
        return next(choice for choice in get_args(kind) if choice != value)
    if isinstance(value, bool | dict | str):
        return not value if isinstance(value, bool) else {"field": 1} if isinstance(value, dict) else f"{value}2"
    if value is None:
        return 10**6
    return value + 1 if kind is int else value * 0.99 or 0.5


def config_with(keys):
    return Config.model_validate(nested(BASE | {key: other_value(key, BASE[key]) for key in keys}))


def test_each_setting_keys_the_jobs_that_it_names_and_no_other():
    assert {kind.work for kind in JOBS} == set(get_args(Work))

    def keys(config):
        return {kind: job_key(kind, "p", JOBS[kind], settings_for(kind, RunSpec(config=config))) for kind in JOBS}

    before = keys(config_with([]))
    for key in known_keys():
        changed = {kind.work for kind, job in keys(config_with([key])).items() if job != before[kind]}
        assert changed == (set() if effect_of(key).names_a_file else set(effect_of(key).keys)), key


@pytest.mark.anyio
@pytest.mark.parametrize("kind", [kind for kind in JOBS if kind is not ENTAIL], ids=lambda kind: kind.name)
async def test_no_other_setting_changes_what_a_service_is_sent(standin, kind):
    """A reply that a limit on its tokens cut off is never stored, so that limit alone may differ."""
    os.environ.update(standin.environment() | {"TGRPO_SERVER_URL": f"{standin.url}/v1", "XDG_CACHE_HOME": "cache"})
    if kind in (TEACH, SERVED, WRITE_QUESTIONS):
        standin.world.intercept["judge"] = teacher()

    async def sent_under(keys):
        world, trio = standin.world, standin.trio
        for log in (world.requests, trio.losses, trio.optimizer_steps):
            log.clear()
        spec = RunSpec(config=config_with(keys), system_prompt="Be brief.")
        workload = Workload(Invocation(load_environment()), Path(str(len(keys))), spec, [kind])
        await workload.for_each([JOBS[kind]], lambda jobs, request: jobs.call(kind, "place", request), "")
        requests = (
            each for name in ("sample", "judge", "evaluator", "search", "reader") for each in world.requests[name]
        )
        bodies = [{name: value for name, value in each.json.items() if not is_incidental(name)} for each in requests]
        return bodies, [*trio.losses, *trio.optimizer_steps]

    def is_incidental(name):
        return name.endswith("_id") or ((kind.role == "judge" or kind is TEACH) and name.startswith("max_"))

    before = await sent_under([])
    assert any(before)
    assert await sent_under([key for key in known_keys() if kind.work not in effect_of(key).keys]) == before


def test_a_run_continues_under_each_setting_that_may_change_and_under_no_other():
    shutil.copytree(ROOT / "tests/released/run-format-2/outputs/run", "run")
    with reading_journal(Path("run")) as journal:
        begun = read_experiment(journal)
        for key, value in flatten(begun.config.model_dump()).items():
            config = Config.model_validate(nested(flatten(begun.config.model_dump()) | {key: other_value(key, value)}))
            recorded = recorded_experiment(journal, config)
            if effect_of(key).may_change:
                check_same("run", recorded, config, begun.contents)
            elif config != begun.config:
                with pytest.raises(InputError, match=key):
                    check_same("run", recorded, config, begun.contents)


def test_the_timeout_that_a_message_advises_continues_a_run(hosted):
    shutil.copytree(ROOT / "tests/released/run-format-1", hosted.run_folder())
    plan = plan_training(
        Invocation.from_python(None, {"run.name": "run", "pipeline.timeout_seconds": 900}), dry_run=True
    )
    with reading_journal(plan.folder) as journal:
        assert plan.experiment(recorded_experiment(journal, plan.inputs.config)).config.pipeline.timeout_seconds == 900


@pytest.mark.parametrize(("kind", "setting"), [(ROLLOUT, "policy.base_model"), (MATCH, "judge.model")])
def test_two_local_models_in_folders_of_one_name_are_told_apart(monkeypatch, kind, setting):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    invocation, found = Invocation.from_python(None, {"judge.backend": "local", setting: "model"}), []
    for weights in (1, 2, 1):
        write_jsonl("model/model.safetensors", [weights])
        found.append(settings_for(kind, spec_for(invocation.config(), invocation.environment)))
    assert found[0] == found[2] != found[1]


def test_a_changed_prompt_gives_new_keys_except_in_a_run_under_way(monkeypatch):
    def keyed():
        revision_of.cache_clear()
        return [settings_for(MATCH, RunSpec(config=Config(), folder=folder)) for folder in ("", "outputs/run")]

    with monkeypatch.context() as patch:
        patch.setattr(chat, "_INSTRUCTIONS", "Decide which of the two answers is funnier.")
        shared, in_a_run = keyed()
    assert (shared != keyed()[0], in_a_run) == (True, keyed()[1])
