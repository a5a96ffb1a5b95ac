"""From a run and a caller's changes to what judging its rollouts again takes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from tgrpo.agents.trajectories import entry_of
from tgrpo.core.errors import InputError
from tgrpo.core.log import log
from tgrpo.core.records import Question
from tgrpo.core.settings.config import Config, flatten, references_in
from tgrpo.core.settings.loading import Layer
from tgrpo.core.text import excerpt
from tgrpo.core.user_code import name_in
from tgrpo.data.held_out import fingerprint
from tgrpo.data.questions import read_questions
from tgrpo.rewards.given_groups import AnswerGroup
from tgrpo.rewards.jobs import FUNCTION, judging_kinds
from tgrpo.rewards.judging.functions import FunctionValues
from tgrpo.rewards.judging.ranking import Ranking, rank_group
from tgrpo.runtime.jobs import Calls, Remembered
from tgrpo.runtime.journal import JOURNAL, Journal
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.configuring import Invocation, inherited, merged, spec_for
from tgrpo.session.folders import find_run
from tgrpo.session.stored_paths import with_paths_from_here
from tgrpo.session.user_functions import code_for
from tgrpo.session.workload import Workload
from tgrpo.training.inputs import check_rewardable
from tgrpo.training.outputs import JUDGE
from tgrpo.training.rejudged import REJUDGED
from tgrpo.training.run import read_experiment
from tgrpo.training.stored_groups import StoredGroup, chosen_steps, stored_groups

_ROLLOUTS_FILE = re.compile(r"rollout-step-(\d+)\.jsonl")
_OF_JUDGING = ("judge.", "reward.", "support.")


def run_named_by(source: Path, output_dir: Path) -> tuple[Path, str] | None:
    """Returns the folder of the run that `tgrpo rank` was given, and the steps that are meant. None for any other file.

    A run's own files lack the rubrics and the evidence, so they stand for their steps.
    """
    step = _ROLLOUTS_FILE.fullmatch(source.name)
    if (step or source.name in (JUDGE, JOURNAL)) and source.with_name(JOURNAL).is_file():
        return source.parent, step[1] if step else "all"
    if step and source.is_file():
        raise InputError(f"{source} has no rubrics or evidence. Give its run, with --steps {step[1]}.")
    is_a_file = not source.is_dir() and (source.exists() or source.suffix[1:].isalpha())
    if is_a_file and (source.exists() or not (output_dir / source / JOURNAL).is_file()):
        return None
    return find_run(str(source), output_dir), "all"


@dataclass(frozen=True)
class Rejudging:
    """A run's stored groups, and the settings under which they are judged again."""

    journal: Journal  # the run's, to read
    steps: list[int]
    groups: int
    workload: Workload
    changes: list[str]  # what differs from the run, in words
    trained_with: Config
    edited: Mapping[str, Question]  # the questions of --rubrics, by fingerprint

    def stored(self) -> Iterator[StoredGroup]:
        return stored_groups(self.journal, self.steps)

    def runs_own_results(self) -> Remembered:
        """A run's keys name its judge's settings, so only what would be asked in just the same way is found."""
        return Remembered(self.journal, RunSpec(config=self.workload.spec.config, folder=str(self.journal.path.parent)))

    def question_of(self, stored: StoredGroup) -> Question:
        question = stored.group.question
        if not (given := self.edited.get(fingerprint(question))):
            return question
        return question.model_copy(
            update={name: new for name in ("rubrics", "answers") if (new := getattr(given, name))}
        )

    async def rank(self, calls: Calls, stored: StoredGroup) -> Ranking:
        question = self.question_of(stored)
        entries = [entry_of(rollout, question, self.trained_with) for rollout in stored.rollouts(self.journal)]
        group = AnswerGroup(question, entries, has_format=True)
        return await rank_group(calls, group, stored.place, self._stored_values(stored))

    def _stored_values(self, stored: StoredGroup) -> FunctionValues | None:
        """A run never makes code load. Unless the caller names functions, the run's count with the values they gave."""
        if FUNCTION in self.workload.kinds:
            return None
        terms, unknown = stored.group.score.terms if stored.group.score else {}, [None] * len(stored.group.rollouts)
        names = map(name_in, self.workload.spec.config.reward.functions)
        return {name: list(terms.get(name, unknown)) for name in names}


def plan_rejudging(invocation: Invocation, journal: Journal, steps: str, rubrics: Path | None) -> Rejudging:
    """Reads and checks all that can be before anything is paid for."""
    folder, trained_with, chosen = journal.path.parent, read_experiment(journal).config, chosen_steps(journal, steps)
    remembered = with_paths_from_here(flatten(trained_with.model_dump()), folder)
    named = merged(invocation.layers()).get("reward.functions")
    kept = {name_in(each) for each in references_in(named)} if named is not None else None
    own = inherited(remembered) | {
        "reward.functions": trained_with.reward.functions,
        "reward.weights": {name: w for name, w in trained_with.reward.weights.items() if kept is None or name in kept},
    }
    config = invocation.with_fixed({"rubrics.evolve": False}).config(Layer(str(folder), own))
    kinds = [kind for kind in judging_kinds(config) if kind is not FUNCTION or named is not None]
    code_for(invocation, config, kinds)
    spec = spec_for(config, invocation.environment, uses_tools=False)
    changes = [
        f"{key} = {excerpt(str(value), 200)}"
        for key, value in flatten(config.model_dump(mode="json")).items()
        if key.startswith(_OF_JUDGING) and value != orjson.loads(orjson.dumps(remembered[key]))
    ]
    changes += [f"the rubrics of {rubrics}"] * bool(rubrics) + [f"steps {steps}"] * (steps != "all")
    edited = {fingerprint(each): each for each in read_questions(rubrics, config.data, strict=False)} if rubrics else {}
    plan = Rejudging(
        journal,
        chosen,
        0,
        Workload(invocation, folder / REJUDGED, spec, kinds, shared=True),
        changes,
        trained_with,
        edited,
    )
    questions = [plan.question_of(stored) for stored in plan.stored()]
    if rubrics:
        _check_overlap(config, rubrics, questions, edited)
    evolving = config.model_copy(update={"rubrics": trained_with.rubrics})  # a group of blanks then has no rubrics
    check_rewardable(evolving, questions, trained_with.rollout.group_size, folder)
    return replace(plan, groups=len(questions))


def _check_overlap(config: Config, file: Path, questions: list[Question], edited: Mapping[str, Question]) -> None:
    reward = config.reward
    weighs_answers = reward.is_by_reference_alone or reward.f1_weight or reward.exact_match_weight
    uses_answers = weighs_answers or config.judge.show_references or reward.functions or config.task.kind == "grounded"
    given = {mark for mark, question in edited.items() if question.rubrics or (question.answers and uses_answers)}
    if not (found := sum(fingerprint(question) in given for question in questions)):
        raise InputError(
            f"--rubrics {file} has no rubrics for these steps' questions, such as "
            f"{excerpt(questions[0].query, 80)!r}. Questions are matched by their text, and reference "
            "answers count only with a setting such as judge.show_references."
        )
    log.info(f"{found:,} of {len(questions):,} groups take their rubrics from {file}, and any others keep their own.")
