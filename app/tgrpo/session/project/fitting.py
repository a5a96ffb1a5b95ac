"""Choosing a new project's trainer, model and judge from the keys and the hardware at hand."""

from dataclasses import dataclass

from tgrpo.core import registry
from tgrpo.core.errors import InputError
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import Capabilities, backend_lacks, capabilities_of

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GB = 10**9
_MODELS_BY_MEMORY = {21 * _GB: "Qwen/Qwen3-4B", 11 * _GB: "Qwen/Qwen3-1.7B", 6 * _GB: "Qwen/Qwen3-0.6B"}
_HOSTED_MODELS = {"trio": "Qwen/Qwen3.5-4B", "tinker": "Qwen/Qwen3-8B"}
_CHAT_MODELS = {"openai": "gpt-4.1-mini", "openrouter": "openai/gpt-4.1-mini"}


@dataclass(frozen=True)
class Fit:
    """What a project runs on."""

    backend: str
    model: str
    hardware: str  # in words
    judge: str  # also the teacher's backend, unless it is local or Jev
    judge_model: str
    has_teacher: bool
    variables: tuple[str, ...]  # all that it needs
    unset: tuple[str, ...]

    @property
    def is_tiny(self) -> bool:
        return (self.backend, self.model) == ("local", TINY_MODEL)


def _local_hardware() -> tuple[str, int]:
    """Returns the kind of device, and the bytes free on it if it is a GPU. Without torch there is none."""
    try:
        from tgrpo.models.local.devices import choose_device, memory_for_us
    except ImportError:
        return "", 0
    device = choose_device("auto")
    return device.type, 0 if device.type == "cpu" else memory_for_us(device)


def _trainer(here: Capabilities, backend: str, model: str) -> tuple[str, str, str]:
    """A GPU of one's own comes first, then a hosted trainer whose key is set, and the CPU last."""
    hosted = next((name for name in _HOSTED_MODELS if not backend_lacks(here, "policies", name)), "")
    device, memory = _local_hardware() if backend in ("", "local") else ("", 0)
    fitting = next((name for least, name in _MODELS_BY_MEMORY.items() if memory >= least), "")
    if (backend := backend or ("local" if fitting else hosted or "local")) != "local":
        return backend, model or _HOSTED_MODELS[backend], backend.title()
    if not device or backend_lacks(here, "policies", "local"):
        raise InputError(
            f"To train on this machine, {registry.how_to_install('local')}. "
            "For a hosted trainer, set PYTRIO_API_KEY or TINKER_API_KEY."
        )
    hardware = f"this machine's GPU ({device}, {memory / _GB:.0f} GB free)" if memory else "this machine's CPU"
    return backend, model or fitting or TINY_MODEL, hardware


def _chat_model(here: Capabilities) -> tuple[str, str] | None:
    if here.judge_backend == "chat" and here.judge_model and not backend_lacks(here, "judges", "chat"):
        return "chat", here.judge_model
    return next(((name, m) for name, m in _CHAT_MODELS.items() if not backend_lacks(here, "judges", name)), None)


def fit(
    environment: Environment, *, has_questions: bool, has_rubrics: bool, backend: str, model: str, judge: str
) -> Fit:
    """Uses the keys that are set, and asks for one more only if a teacher or a judge cannot be had without.

    `backend`, `model` and `judge` are the user's choices, or empty.
    """
    here = capabilities_of(environment)
    backend, model, hardware = _trainer(here, backend, model)
    needs_teacher = not has_questions or model == TINY_MODEL  # it would never find the format by chance
    if judge:
        chosen = judge.partition(":")[::2]
        if chosen[0] not in ("chat", *_CHAT_MODELS) or not chosen[1]:
            raise InputError(f"--judge {judge}: write openai:MODEL, openrouter:MODEL or chat:MODEL.")
    elif found := _chat_model(here):
        chosen = found
    elif not needs_teacher and here.judge_backend == "jev" and not backend_lacks(here, "judges", "jev"):
        chosen = "jev", here.judge_model or registry.spec("judges", "jev").default_model
    elif not needs_teacher and has_rubrics and not backend_lacks(here, "judges", "local"):
        chosen = "local", registry.spec("judges", "local").default_model
    else:
        chosen = "openai", _CHAT_MODELS["openai"]
    variables = (*registry.spec("policies", backend).variables, *registry.spec("judges", chosen[0]).variables)
    unset = tuple(name for name in variables if name not in here.variables)
    return Fit(backend, model, hardware, chosen[0], chosen[1], chosen[0] not in ("jev", "local"), variables, unset)
