"""Train research agents with Tournament-GRPO.

The names in `__all__`, and those of `tgrpo.aio`, are kept in every release. All else in the package is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tgrpo import aio as aio
    from tgrpo.api.ask import Answer as Answer
    from tgrpo.api.evaluate import Evaluation as Evaluation
    from tgrpo.api.ranker import Ranker as Ranker
    from tgrpo.api.reward import TournamentReward as TournamentReward
    from tgrpo.api.train import TrainingRun as TrainingRun
    from tgrpo.core.errors import (
        Fault as Fault,
        InputError as InputError,
        ServiceError as ServiceError,
        Stopped as Stopped,
        TgrpoError as TgrpoError,
        Unavailable as Unavailable,
    )
    from tgrpo.core.plugins import plugin_settings as plugin_settings
    from tgrpo.core.records import (
        Endpoint as Endpoint,
        Entry as Entry,
        Evidence as Evidence,
        Grade as Grade,
        Question as Question,
        Rubric as Rubric,
        Source as Source,
        ToolUse as ToolUse,
        Trajectory as Trajectory,
        Verdict as Verdict,
    )
    from tgrpo.core.schema import Usage as Usage
    from tgrpo.core.version import __version__ as __version__
    from tgrpo.rewards.base import Method as Method
    from tgrpo.rewards.judging.ranking import Ranking as Ranking
    from tgrpo.runtime.calls import paid_call as paid_call, record as record
    from tgrpo.session.background import blocking
    from tgrpo.tools.base import Unusable as Unusable

    ask, evaluate = blocking(aio.ask), blocking(aio.evaluate)
    rank, train = blocking(aio.rank), blocking(aio.train)

# Each name is imported when it is first used, so that `import tgrpo` and `tgrpo --help` stay quick.
_MODULES = {
    "api.ask": ("Answer",),
    "api.evaluate": ("Evaluation",),
    "api.ranker": ("Ranker",),
    "api.reward": ("TournamentReward",),
    "api.train": ("TrainingRun",),
    "core.errors": ("Fault", "InputError", "ServiceError", "Stopped", "TgrpoError", "Unavailable"),
    "rewards.judging.ranking": ("Ranking",),
    "core.plugins": ("plugin_settings",),
    "core.records": (
        "Endpoint",
        "Entry",
        "Evidence",
        "Grade",
        "Question",
        "Rubric",
        "Source",
        "ToolUse",
        "Trajectory",
        "Verdict",
    ),
    "rewards.base": ("Method",),
    "core.schema": ("Usage",),
    "runtime.calls": ("paid_call", "record"),
    "tools.base": ("Unusable",),
    "core.version": ("__version__",),
}
_BLOCKING = ("ask", "evaluate", "rank", "train")
if not TYPE_CHECKING:  # type checkers go by the imports above
    __all__ = sorted(["aio", *_BLOCKING, *(name for names in _MODULES.values() for name in names)])


def __getattr__(name: str) -> object:
    if name == "aio":
        return import_module("tgrpo.aio")
    if name in _BLOCKING:
        function = import_module("tgrpo.session.background").blocking(getattr(import_module("tgrpo.aio"), name))
        return globals().setdefault(name, function)
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"tgrpo.{module}"), name)
    raise AttributeError(f"module 'tgrpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(globals()["__all__"])
