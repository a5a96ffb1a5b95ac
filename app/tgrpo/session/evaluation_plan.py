"""Everything that an evaluation reads, checked before anything is paid for."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tgrpo.agents.tasks.base import task_for
from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.text import suggestion
from tgrpo.data.questions import require_references
from tgrpo.evaluation.base import DR_TULU, Benchmark, Case, benchmark_name, benchmark_named
from tgrpo.evaluation.benchmarks.grounded import grounded_benchmark
from tgrpo.evaluation.benchmarks.own_questions import own_benchmark
from tgrpo.evaluation.given_answers import read_given_answers
from tgrpo.evaluation.prompts import Templates, templates_in
from tgrpo.evaluation.sources import fetch_if_absent
from tgrpo.evaluation.support import with_support
from tgrpo.rewards.jobs import GRADE
from tgrpo.session.benchmark_run import EvaluationOptions, EvaluationPlan
from tgrpo.session.configuring import Invocation
from tgrpo.session.policy import EvaluatedPolicy, policy_to_evaluate
from tgrpo.session.saved_runs import at_its_start, checkpoints_at
from tgrpo.session.workers import missing_here, refuse

_SUITE = "dr-tulu"
_ORDER_SEED = 42  # DR Tulu's, so that a limit of 1,000 takes the questions that it reports on


def with_distinct_ids(cases: Sequence[Case[Any]], path: Path) -> Sequence[Case[Any]]:
    """Results are joined on id, so a repeated id is refused."""
    if repeated := [name for name, count in Counter(case.question.id for case in cases).items() if count > 1]:
        raise InputError(f"{path}: the id {repeated[0]} is used more than once. Give each question its own.")
    return cases


def plan_evaluations(
    invocation: Invocation, names: Sequence[str], options: EvaluationOptions, *, dry_run: bool = False
) -> list[EvaluationPlan]:
    """Reads and checks each benchmark or file."""
    names = list(dict.fromkeys(each for name in names for each in (DR_TULU if name.lower() == _SUITE else [name])))
    _check_options(invocation, names, options)
    if options.server:
        invocation = replace(invocation, environment=invocation.environment.with_server(options.server))
    plans = [_plan(invocation, name, options) for name in names]
    prompts = [prompt for plan in plans for prompt in plan.benchmark.prompts]
    if unused := [file for file in options.prompts if not templates_in(file, prompts)]:
        wanted = "; or ".join(dict.fromkeys(", ".join(f"{{{name}}}" for name in each.fields) for each in prompts))
        advice = f"A prompt here needs the fields {wanted}." if wanted else "This evaluation has no prompt to replace."
        raise InputError(f"--prompt {unused[0]} fits none of the prompts. {advice}")
    if not dry_run:
        check_ready(plans)
    return plans


def plan_series(
    invocation: Invocation,
    names: Sequence[str],
    options: EvaluationOptions,
    checkpoints: Sequence[Path],
    steps: str | None,
    *,
    dry_run: bool = False,
) -> list[EvaluationPlan]:
    """Plans the benchmarks for each checkpoint, or with `steps` for those steps of each one's run."""
    if steps is not None and (not checkpoints or options.before_training):
        raise InputError("--steps needs --checkpoint RUN, and no --before-training: the start is one of its steps.")
    series = [
        replace(options, checkpoint=file, before_training=is_the_start)
        for given in checkpoints
        for file, is_the_start in (
            [(given, options.before_training)] if steps is None else checkpoints_at(given, steps)
        )
    ]
    plans = (
        plan for each in series or [options] for plan in plan_evaluations(invocation, names, each, dry_run=dry_run)
    )
    return list({plan.folder: plan for plan in plans}.values())


def check_ready(plans: Sequence[EvaluationPlan]) -> None:
    """Raises if this process lacks a key or a package that any of the plans needs."""
    if missing := [line for plan in plans for line in plan.missing]:
        raise refuse(list(dict.fromkeys(missing)))


def _check_options(invocation: Invocation, names: Sequence[str], options: EvaluationOptions) -> None:
    if options.limit is not None and (not isinstance(options.limit, int) or options.limit < 1):
        raise InputError(f"limit = {options.limit!r}: give a number of questions, or None for all.")
    if names[1:] and (options.data or options.answers):
        raise InputError("--data and --answers belong to one benchmark. Name only that one.")
    answerers = (options.answers, options.server_model, options.checkpoint or "policy.base_model" in invocation.given)
    if sum(map(bool, answerers)) > 1:
        raise InputError("Give either --answers, or --server-model, or a checkpoint or base model to answer.")
    if options.server and not options.server_model:
        raise InputError("--server needs --server-model, to know which of its models is meant.")
    if (options.server_model or options.bertscore) and list(map(benchmark_name, names)) != ["grounded"]:
        raise InputError("--server-model and --bertscore belong to the benchmark grounded. Name only that one.")
    if options.bertscore and not find_spec("bert_score"):
        raise InputError(f"--bertscore needs the local extra: {registry.how_to_install('local')}.")
    if options.before_training and not options.checkpoint:
        raise InputError("--before-training needs --checkpoint, to know which run is meant.")
    for name in names:
        if not benchmark_name(name) and not Path(name).expanduser().exists():
            known = [*registry.names("benchmarks"), _SUITE]
            raise InputError(
                f"{name} is neither a file nor a benchmark.{suggestion(name.lower(), known)} "
                f"The benchmarks are: {', '.join(known)}."
            )
        if not benchmark_name(name) and options.data:
            raise InputError(f"--data gives a named benchmark its file, and {name} is a file itself. Remove --data.")


def _plan(invocation: Invocation, written: str, options: EvaluationOptions) -> EvaluationPlan:
    if name := benchmark_name(written):
        benchmark = benchmark_named(name)
        if name == "grounded":
            benchmark = grounded_benchmark(llm_judge=options.llm_judge, bertscore=options.bertscore)
        config_name = invocation.config_name or (None if options.checkpoint else benchmark.config)
        invocation = replace(invocation, config_name=config_name).with_fixed(benchmark.settings)
        policy = policy_to_evaluate(invocation, options.checkpoint)
    else:
        file, policy = Path(written).expanduser(), policy_to_evaluate(invocation, options.checkpoint)
        name, benchmark = file.stem, _for_own_file(file, policy, llm_judge=options.llm_judge)
    if options.before_training and options.checkpoint:
        policy = at_its_start(policy, options.checkpoint)
    templates: Templates = {k: v for file in options.prompts for k, v in templates_in(file, benchmark.prompts).items()}
    cases = [replace(case, templates=templates) for case in _cases(benchmark, options.data, policy)]
    given, in_data, data = None, len(cases), options.data or benchmark.data
    kept = {question.id for question in policy.held_out((case.question for case in cases), data)}
    cases = [case for case in cases if case.question.id in kept]
    if options.answers:
        given = answered = read_given_answers(options.answers, [case.question for case in cases])
        cases.sort(key=lambda case: case.question.id not in answered)  # so that a limit takes those with an answer
    cites = task_for(policy.config).cites if given is None else any(entry.sources for entry in given.values())
    if benchmark.needs_citations and not cites:
        advice = "They need task.kind = citing." if given is None else 'Give each row its "sources".'
        log.warning(f"{name} scores citations, and these answers will earn nothing for them. {advice}")
    if given is None and policy.config.uses_tools and policy.config.reward.support_weight:
        benchmark = with_support(benchmark, policy.config)
    return EvaluationPlan(name, benchmark, data, cases, policy, given, options, in_data - len(cases))


def _cases(benchmark: Benchmark[Any], data: Path | None, policy: EvaluatedPolicy) -> Sequence[Case[Any]]:
    """A published set comes in a shuffled order, so that its first questions are a fair sample."""
    for file in () if data else benchmark.published:
        fetch_if_absent(file)
    path = data or benchmark.data
    cases = list(with_distinct_ids(benchmark.load(path, policy.questions_in), path))
    if benchmark.published and not data:
        random.Random(_ORDER_SEED).shuffle(cases)
    return cases


def _for_own_file(file: Path, policy: EvaluatedPolicy, *, llm_judge: bool) -> Benchmark[None]:
    questions = policy.questions_in(file)
    has_references, grades = (any(getattr(question, name) for question in questions) for name in ("answers", "rubrics"))
    if llm_judge and not has_references:
        require_references(questions, file)
    if grades and has_references and (missing := missing_here(policy.invocation.environment, policy.config, [GRADE])):
        log.warning(f"The rubrics in {file} are not graded, since that needs a judge: {missing[0]}")
        grades = False
    elif not grades and not has_references:
        log.warning(
            f"{file} has neither reference answers nor rubrics, so its answers get no score. "
            "`tgrpo eval compare --head-to-head` can still play them against others."
        )
    return own_benchmark(file, questions, grades=grades, llm_judge=llm_judge)
