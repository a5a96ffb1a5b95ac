"""Train research agents with Tournament-GRPO.

The names in `__all__`, and those of `tgrpo.aio`, are kept in every release. All else in the package is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tgrpo import aio
    from tgrpo.api.ask import Answer
    from tgrpo.api.evaluate import Evaluation
    from tgrpo.api.reward import TournamentReward
    from tgrpo.api.train import TrainingRun
    from tgrpo.core.errors import Fault, InputError, ServiceError, Stopped, TgrpoError
    from tgrpo.core.plugins import plugin_settings
    from tgrpo.core.records import Entry, Evidence, Grade, Question, Rubric, Source, Verdict
    from tgrpo.core.schema import Usage
    from tgrpo.core.version import __version__
    from tgrpo.rewards.base import Method
    from tgrpo.rewards.judging.ranking import Ranking
    from tgrpo.runtime.calls import paid_call, record
    from tgrpo.session.background import blocking
    from tgrpo.tools.base import Unusable

    ask, evaluate = blocking(aio.ask), blocking(aio.evaluate)
    rank, train = blocking(aio.rank), blocking(aio.train)

__all__ = [
    "Answer",
    "Entry",
    "Evaluation",
    "Evidence",
    "Fault",
    "Grade",
    "InputError",
    "Method",
    "Question",
    "Ranking",
    "Rubric",
    "ServiceError",
    "Source",
    "Stopped",
    "TgrpoError",
    "TournamentReward",
    "TrainingRun",
    "Unusable",
    "Usage",
    "Verdict",
    "__version__",
    "aio",
    "ask",
    "evaluate",
    "paid_call",
    "plugin_settings",
    "rank",
    "record",
    "train",
]

# Each name is imported when it is first used, so that `import tgrpo` and `tgrpo --help` stay quick.
_MODULES = {
    "api.ask": ("Answer",),
    "api.evaluate": ("Evaluation",),
    "api.reward": ("TournamentReward",),
    "api.train": ("TrainingRun",),
    "core.errors": ("Fault", "InputError", "ServiceError", "Stopped", "TgrpoError"),
    "rewards.judging.ranking": ("Ranking",),
    "core.plugins": ("plugin_settings",),
    "core.records": ("Entry", "Evidence", "Grade", "Question", "Rubric", "Verdict"),
    "rewards.base": ("Method",),
    "core.schema": ("Usage",),
    "runtime.calls": ("paid_call", "record"),
    "tools.observations": ("Source",),
    "tools.base": ("Unusable",),
    "core.version": ("__version__",),
}


def __getattr__(name: str) -> object:
    if name == "aio":
        return import_module("tgrpo.aio")
    if name in ("ask", "evaluate", "rank", "train"):
        function = import_module("tgrpo.session.background").blocking(getattr(import_module("tgrpo.aio"), name))
        return globals().setdefault(name, function)
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"tgrpo.{module}"), name)
    raise AttributeError(f"module 'tgrpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
