"""What declares a kind of job: its request and result, which workers serve it, and what its result depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from tgrpo.core.schema import Record
from tgrpo.core.settings.effects import Work
from tgrpo.core.settings.requirements import Part

Role = Literal["rollout", "judge", "score", "trainer"]
ROLES: tuple[Role, ...] = get_args(Role)
Request = TypeVar("Request", bound=Record)
Result = TypeVar("Result", bound=Record)


def _whole(request: Record) -> object:
    return request.model_dump(exclude_defaults=True)


@dataclass(frozen=True)
class JobKind(Generic[Request, Result]):
    """A function that workers compute."""

    name: str
    role: Role
    request: type[Request]
    result: type[Result]
    needs: tuple[Part, ...] = ()  # what its worker must have the keys and packages for
    work: Work | None = None  # the settings that name this key its result
    identity: Callable[[Request], object] = _whole  # the part of a request that can change its result
    prompts: tuple[str, ...] = ()  # the modules whose constants are its built-in prompts
    is_named_by_place: bool = False  # nothing that could change its result can change at its place
    is_free: bool = False  # it pays no service, so it runs even when the budget is used up
    is_remembered: bool = True
    reads_pages: bool = False  # it calls the page reader, although its worker needs no key for the tools


@dataclass(frozen=True, kw_only=True)
class PromptKind(JobKind[Request, Result]):
    """A job that is one prompt to a chat model and one parsed reply. One handler serves them all."""

    write: Callable[[Request], tuple[str, str]]  # gives the instructions and the material
    read: Callable[[Request, str], Result]  # raises ValueError for a reply that cannot be used


def prompt_kind(
    name: str,
    request: type[Request],
    result: type[Result],
    write: Callable[[Request], tuple[str, str]],
    read: Callable[[Request, str], Result],
    model: Literal["evaluator", "rubrics", "teacher"] = "evaluator",
) -> PromptKind[Request, Result]:
    """Declares a prompt to the evaluation's judge, to the model that writes rubrics, or to the teacher."""
    prompts = (write.__module__,)
    return PromptKind(name, "judge", request, result, (model,), model, prompts=prompts, write=write, read=read)


AnyKind = JobKind[Any, Any]


class Text(Record):
    text: str
