"""The Python API, for async code. `tgrpo.train` and its siblings wrap these.

In each, `config` is a shipped config's name or a TOML file, and `settings` is a dict of the dotted keys that `--set`
takes. Bad input raises `tgrpo.InputError`. `tgrpo.Stopped` means that the same call will continue the work.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tgrpo.api.ask import Answer, ask_question
from tgrpo.api.evaluate import Evaluation, run_evaluations
from tgrpo.api.rank import rank_rows
from tgrpo.api.ranker import AsyncRanker as Ranker
from tgrpo.api.train import TrainingRun, run_training
from tgrpo.core.errors import InputError
from tgrpo.core.threads import in_thread
from tgrpo.core.user_code import Function
from tgrpo.data.rows import python_rows
from tgrpo.rewards.judging.ranking import Ranking
from tgrpo.session.benchmark_run import EvaluationOptions
from tgrpo.session.configuring import Functions, Invocation, PathName, Settings
from tgrpo.session.evaluation_plan import plan_evaluations
from tgrpo.session.training_plan import plan_training

__all__ = ["Ranker", "ask", "evaluate", "rank", "train"]


async def train(
    config: PathName | None = None,
    settings: Settings = None,
    *,
    resume: PathName | None = None,
    agent: str | Function | None = None,
    rewards: Functions = (),
) -> TrainingRun:
    """Trains, by default with the default settings, and returns the finished run.

    Given only the `run.name` of a stopped run, it continues that run with its own settings.
    `resume` is a checkpoint file that a new run starts from. `rewards` are functions of a question and a trajectory,
    whose values are added to the reward. `agent` is your own: a function of a question and an endpoint.
    """
    invocation = Invocation.from_python(config, settings, rewards).with_agent(agent)
    return await run_training(await in_thread(lambda: plan_training(invocation, _path(resume))))


async def rank(
    groups: Iterable[Mapping[str, Any]],
    config: PathName | None = None,
    settings: Settings = None,
    *,
    rewards: Functions = (),
) -> list[Ranking]:
    """Returns the rewards and advantages of each group, in order. Verdicts are paid for once.

    A group is a dict with `query`, optional `rubrics`, and 2 to 64 `answers` or `transcripts`. An answer is a text,
    or a list of messages with its tool calls and their results.
    """
    return await rank_rows(Invocation.from_python(config, settings, rewards), python_rows(groups, "groups"), "groups")


async def ask(
    question: str,
    checkpoint: PathName | None = None,
    *,
    agent: str | Function | None = None,
    config: PathName | None = None,
    settings: Settings = None,
) -> Answer:
    """Has the agent answer one question. `checkpoint` is a file or a run; without one, the base model answers."""
    return await ask_question(Invocation.from_python(config, settings).with_agent(agent), question, _path(checkpoint))


async def evaluate(
    benchmark: PathName,
    checkpoint: PathName | None = None,
    *,
    data: PathName | None = None,
    limit: int | None = None,
    answers: PathName | None = None,
    before_training: bool = False,
    llm_judge: bool = False,
    prompts: Iterable[PathName] = (),
    agent: str | Function | None = None,
    config: PathName | None = None,
    settings: Settings = None,
) -> Evaluation:
    """Has a checkpoint, or the base model, answer a benchmark, and scores it. A rerun pays only for what is missing.

    `benchmark` is a name or a file of your own questions. The other arguments are the flags of `tgrpo eval run`.
    """
    files = [Path(name) for name in ([prompts] if isinstance(prompts, str | os.PathLike) else prompts)]
    options = EvaluationOptions(
        _path(checkpoint), before_training, _path(answers), _path(data), limit, llm_judge, files
    )
    invocation = Invocation.from_python(config, settings).with_agent(agent)
    plans = await in_thread(lambda: plan_evaluations(invocation, [str(benchmark)], options))
    if plans[1:]:
        raise InputError(f"{benchmark} is a suite. Call evaluate for each of: {', '.join(p.name for p in plans)}.")
    return (await run_evaluations(plans))[0]


def _path(name: PathName | None) -> Path | None:
    return None if name is None else Path(name).expanduser()
