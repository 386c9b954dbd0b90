"""How a step becomes a Prefect task."""

from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import TagsContext
from prefect.utilities.annotations import opaque

P = ParamSpec("P")
R = TypeVar("R")

TAG = "proofmark"
"""Marks the flow runs that beat often enough to be given up for dead when they stop."""


class _Step(Task[..., Any]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Prefect would search models and data for futures, and ask the server for a slot for each tag."""
        with TagsContext(current_tags=TagsContext.get().current_tags - {TAG}):
            return super().__call__(*map(opaque, args), **{key: opaque(one) for key, one in kwargs.items()})


def step(name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Prefect's default cache would hash models and data on every call, and could never hit."""
    make = partial(
        _Step, name=name, task_run_name=run_name or name, cache_policy=NO_CACHE, persist_result=False
    )
    return cast("Callable[[Callable[P, R]], Callable[P, R]]", make)
