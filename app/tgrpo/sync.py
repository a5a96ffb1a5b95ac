"""The Python API for plain code: each function runs its namesake in `tgrpo.aio` on an event loop of its own."""

from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tgrpo import aio
from tgrpo.session.background import BackgroundLoop

T = TypeVar("T")

Parameters = ParamSpec("Parameters")


def _blocking(function: Callable[Parameters, Coroutine[Any, Any, T]]) -> Callable[Parameters, T]:
    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> T:
        with closing(BackgroundLoop()) as loop:
            return loop.run(function(*arguments, **options))

    call.__module__ = __name__  # so that pickle finds it, as a process pool needs
    return call


train = _blocking(aio.train)
rank = _blocking(aio.rank)
ask = _blocking(aio.ask)
evaluate = _blocking(aio.evaluate)
