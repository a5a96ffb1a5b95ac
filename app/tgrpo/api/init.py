"""Starting a project, for a folder of documents or for an agent that exists."""

import math
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tgrpo.api.indexing import GUESS, index_documents
from tgrpo.core.errors import InputError
from tgrpo.core.files import writing_to
from tgrpo.core.ownership import write_lines
from tgrpo.core.records import Question
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config, DataSettings, flatten
from tgrpo.core.user_code import check_is_named_in_its_file, identify_command
from tgrpo.data.held_out import fingerprint
from tgrpo.data.questions import as_row, read_questions
from tgrpo.runtime.spend import left_out, total_cost
from tgrpo.runtime.status import Progress
from tgrpo.session.configuring import Invocation
from tgrpo.session.project.fitting import fit
from tgrpo.session.project.texts import Project
from tgrpo.tools.retrieval.index_folder import documents_in
from tgrpo.training.estimate import estimate

_HELD_OUT, _QUESTIONS, _TRANSCRIPTS, _PASSAGE_CHARS, _BATCH = 0.2, 150, 32, 600, 4


@dataclass(frozen=True)
class Wishes:
    """The arguments of `tgrpo init`. What is empty is chosen for the user."""

    name: str
    documents: Path | None
    data: Path | None
    agent: str | None
    agent_command: str | None
    language: str | None
    backend: str
    model: str
    judge: str


@dataclass(frozen=True)
class NewProject:
    """A project that has been checked, and is not yet written."""

    wishes: Wishes
    project: Project
    config: Config
    questions: list[Question]

    @property
    def about(self) -> str:
        fit = self.project.fit
        return f"It trains {fit.model} on {fit.hardware}, and {fit.judge_model} judges."

    @property
    def can_be_scored(self) -> bool:
        return not self.questions or any(each.rubrics or each.answers for each in _split(self.questions)[1])

    def forecast(self) -> tuple[dict[str, Usage], float | None, str]:
        """Returns the training's rough spend, its cost, and the words that follow the cost."""
        spend = estimate(self.config, self.config.run.max_steps, {}).spend
        return spend, total_cost(spend, self.config.prices), self.config.prices.currency + left_out(spend, self.config)

    def write(self, show: Callable[[Progress], None]) -> Iterator[str]:
        """Does its work as it is iterated, and yields lines to report. A bad document leaves nothing behind."""
        data, wishes = self.project.data, self.wishes
        try:
            if wishes.documents:
                # The agent must never find the questions with their answers, or another project's.
                own = [Path("datasets"), Path("outputs"), *filter(None, [wishes.data])]
                own = [path for path in own if path.resolve() != wishes.documents.resolve()]
                language = wishes.language or GUESS
                yield from index_documents(wishes.documents, data / "index", language, None, _PASSAGE_CHARS, show, own)
                if not self.questions and len(documents_in(data / "index")) < 2:
                    raise InputError(
                        f"{wishes.documents} has one document, so none can be held out for testing. "
                        "Add documents, or give your own questions with --data."
                    )
            for name, questions in (
                zip(("train", "held-out"), _split(self.questions), strict=True) if self.questions else ()
            ):
                write_lines(data / f"{name}.jsonl", map(as_row, questions))
                yield f"Wrote {data / name}.jsonl, with {len(questions):,} of your questions."
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        for path, text in self.project.files().items():
            if _is_taken(path):
                yield f"Kept your {path}."
                continue
            with writing_to(path), path.open("x", encoding="utf-8") as file:
                file.write(text)
            yield f"Wrote {path}."

    def next_commands(self) -> list[str]:
        project, data = self.project, self.project.data
        config, commands = ("--config", project.config), list[Sequence[object]]()
        if not self.questions:
            amounts = ("--count", _QUESTIONS, "--held-out", _HELD_OUT, "--transcripts", _TRANSCRIPTS)
            commands.append(("data", "questions", data / "index", *config, "--output", data, *amounts))
        elif project.fit.has_teacher:
            where = ("--output", data / "warm-start.jsonl", "--limit", _TRANSCRIPTS)
            commands.append(("data", "transcripts", data / "train.jsonl", *config, *where))
        commands.append(("train", *config))
        if self.can_be_scored:
            commands.append(
                ("eval", "run", data / "held-out.jsonl", *config, "--checkpoint", project.name, "--steps", "all")
            )
        return [shlex.join(["tgrpo", *map(str, command)]) for command in commands]


def plan_project(invocation: Invocation, wishes: Wishes) -> NewProject:
    agent, name = _agent_in(wishes), wishes.name
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise InputError(f"--name {name!r}: use up to 64 letters, digits, dashes or underscores.")
    for path in (Path(f"{name}.toml"), Path("datasets", name), Path("outputs", name)):
        if _is_taken(path):
            raise InputError(f"{path} exists, and nothing is overwritten. Choose another --name, or another folder.")
    questions = read_questions(wishes.data, _reading(invocation)) if wishes.data else []
    if questions and len(set(map(fingerprint, questions))) < 2:
        raise InputError(f"--data {wishes.data} has one question, so none can be held out for testing. Add more.")
    fitted = fit(
        invocation.environment,
        has_questions=bool(questions),
        has_rubrics=all(question.rubrics for question in questions),
        backend=wishes.backend,
        model=wishes.model,
        judge=wishes.judge,
    )
    prompt, checks = (_free(file, name) for file in ("criteria.txt" if agent else "prompt.txt", "checks.py"))
    batch = min(len(_split(questions)[0]), _BATCH) if questions else _BATCH
    project = Project(name, fitted, agent, prompt, checks, batch, any(question.answers for question in questions))
    settings = flatten(tomllib.loads(project.files()[project.config])) | {"judge.instructions": ""}
    return NewProject(wishes, project, invocation.with_fixed(settings).config(), questions)


def _reading(invocation: Invocation) -> DataSettings:
    if other := [key for key in invocation.given if not key.startswith(("data.columns.", "data.sheet"))]:
        raise InputError(f"--set {other[0]}: init takes only data.columns and data.sheet. Write others in the config.")
    return invocation.config().data


def _agent_in(wishes: Wishes) -> tuple[str, str] | None:
    has_agent = wishes.agent or wishes.agent_command
    if not (wishes.documents or (has_agent and wishes.data)):
        raise InputError(
            "Give a folder of documents, as in `tgrpo init ../documents`, or your agent with its questions, as in "
            "`tgrpo init --agent agent.py:run --data questions.csv`."
        )
    if wishes.documents and not wishes.documents.exists():
        raise InputError(f"{wishes.documents} does not exist. Give a folder of documents.")
    if wishes.documents and wishes.data and wishes.documents.resolve() == wishes.data.resolve():
        raise InputError(f"{wishes.data} is both the documents and the questions, so the agent could find the answers.")
    if wishes.agent and wishes.agent_command:
        raise InputError("Give either --agent or --agent-command.")
    if wishes.agent:
        check_is_named_in_its_file(wishes.agent)
        return "function", wishes.agent
    if wishes.agent_command:
        identify_command(wishes.agent_command)
        return "command", wishes.agent_command
    return None


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _free(file: str, name: str) -> Path:
    """A file of the user's may have the usual name, and mean something else."""
    for path in (Path(file), Path(f"{name}-{file}")):
        if not _is_taken(path):
            return path
    raise InputError(f"{path} exists, and nothing is overwritten. Choose another --name, or another folder.")


def _split(questions: Sequence[Question]) -> tuple[list[Question], list[Question]]:
    """Returns those to train on, and those that are held out. Copies of a question stay on one side."""
    marks = sorted(set(map(fingerprint, questions)))
    held = set(marks[: math.ceil(_HELD_OUT * len(marks))])
    return [q for q in questions if fingerprint(q) not in held], [q for q in questions if fingerprint(q) in held]
