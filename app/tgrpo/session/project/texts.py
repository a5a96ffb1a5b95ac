"""The files of a new project."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from tgrpo.agents.tasks.research import DOCUMENTS_PROMPT
from tgrpo.session.project.fitting import Fit

_TINY_PROMPT = "Search, then answer in a sentence or two. If you find nothing, say so.\n"
_CRITERIA = """\
The better answer is the one that would help the person who asked more.
Being right comes first, then covering all that was asked, and then being clear and brief.
"""
_CHECKS = '''\
"""Rewards of your own. The config names them, and adds each value to the judge's reward."""


def brief(question, trajectory):
    """Gives 1 for an answer of up to 300 words. `trajectory.messages` has the tool calls and their results."""
    return float(0 < len(trajectory.answer.split()) <= 300)
'''
_LIST_PRICES = {"gpt-4.1-mini": "{ input = 0.40, cached = 0.10, output = 1.60 }"}


@dataclass(frozen=True)
class Project:
    """What a project trains, and where its files go."""

    name: str
    fit: Fit
    agent: tuple[str, str] | None  # "function" or "command", and its value; None for the built-in agent
    prompt: Path  # the built-in agent's system prompt, or else the judge's criteria
    checks: Path
    batch: int  # questions a step
    has_references: bool

    @property
    def config(self) -> Path:
        return Path(f"{self.name}.toml")

    @property
    def data(self) -> Path:
        return Path("datasets", self.name)

    def files(self) -> dict[Path, str]:
        prompt = _CRITERIA if self.agent else _TINY_PROMPT if self.fit.is_tiny else DOCUMENTS_PROMPT
        keys = "".join(f"{name}=\n" for name in self.fit.variables) or "# This project needs none.\n"
        return {
            self.config: "\n".join(_config_lines(self)),
            self.prompt: prompt,
            self.checks: _CHECKS,
            Path(".env.example"): f"# Keys. Copy this to .env, or set them in your shell.\n{keys}",
        }


def _text(value: object) -> str:
    return tomlkit.string(str(value)).as_string()


def _config_lines(project: Project) -> Iterator[str]:
    fit, data = project.fit, project.data
    yield f"""\
# A small run, to see that all works. For a better agent, raise the steps and the size of the model.
# Once its data is written, `tgrpo train --config {project.config} --dry-run` shows the cost,
# and `--all-settings` all that can be set.

[run]
max_steps = {10 if fit.is_tiny else 20}

[data]
path = {_text(data / "train.jsonl")}
questions_per_batch = {project.batch} # each is answered 8 times, and the answers meet in 28 matches

[validation] # the answers to unseen questions meet those from before training
path = {_text(data / "held-out.jsonl")}

[policy] # the model that is trained, on {fit.hardware}
backend = {_text(fit.backend)}
base_model = {_text(fit.model)}"""
    if fit.is_tiny:
        yield f"""\
lora_rank = 16
lora_layers = 10 # the top ones; for a larger model, remove this

[local]
gradient_checkpointing = false

[optimizer]
learning_rate = 2e-4
mini_batches = {min(project.batch, 2)}

[pipeline]
max_steps_without_signal = 0 # on easy questions a group's answers are all the same, which costs no judge call"""
    if fit.has_teacher:
        yield f"""
[warm_start] # before RL, the model imitates a few of the teacher's runs
path = {_text(data / "warm-start.jsonl")}
learning_rate = {"3e-3" if fit.is_tiny else "1e-4"}"""
    yield from _agent_lines(project)
    yield from _judge_lines(project)
    yield '\n[swanlab]\nmode = "disabled" # `tgrpo view` shows the run\n'


def _agent_lines(project: Project) -> Iterator[str]:
    fit = project.fit
    if project.agent:
        yield f"\n[agent] # yours, with its own prompt and tools\n{project.agent[0]} = {_text(project.agent[1])}"
        yield f"\n[rollout]\nmax_turn_tokens = {200 if fit.is_tiny else 1024} # for each reply"
        return
    yield f"""
[tools] # the agent searches your documents, and reads them
search = "corpus"
index = {_text(project.data / "index")}
results = {2 if fit.is_tiny else 3} # passages a search

[rollout]
system_prompt = {_text(project.prompt)}
max_turn_tokens = {200 if fit.is_tiny else 1024} # for each reply
max_response_tokens = {1200 if fit.is_tiny else 3500} # in all, with what the tools return"""


def _judge_lines(project: Project) -> Iterator[str]:
    fit = project.fit
    chosen = f"backend = {_text(fit.judge)}\nmodel = {_text(fit.judge_model)}"
    if fit.judge == "local":
        yield f"\n[judge] # it looks for the rubrics in an answer, and a second model checks the evidence\n{chosen}"
        if project.agent:
            yield f"# instructions = {_text(project.prompt)} # what makes an answer better, for a chat judge"
    else:
        yield f'\n[judge]\n{chosen}\nsees = "trajectory" # each answer, with the tool results that it rests on'
        if project.agent:
            yield f"instructions = {_text(project.prompt)} # what makes an answer better"
    if project.has_references:
        yield "show_references = true # your reference answers"
    if fit.has_teacher:
        yield f"\n[teacher] # writes questions and example runs\n{chosen}"
    yield f"""
[reward] # beside the tournament's, which is from 0 to 1
functions = [{_text(f"{project.checks}:brief")}]
weights = {{ brief = 0.2 }}"""
    if price := _LIST_PRICES.get(fit.judge_model.removeprefix("openai/")):
        yield f"\n[prices] # USD for a million tokens. These are list prices of 2025: check yours\njudge = {price}"
        yield f"teacher = {price}"
    if price and fit.backend == "local":
        yield "\n[budget] # a command stops here, with its work kept\nmax_cost = 10"
    elif fit.judge != "local" or fit.backend != "local":
        yield "\n[budget] # a command stops here, with its work kept. With all prices set, max_cost can be too"
        yield "max_tokens = 50_000_000"
