"""How a step becomes a Prefect task."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE

P = ParamSpec("P")
R = TypeVar("R")


def step(name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Prefect's default cache would hash models and data on every call, and could never hit."""
    make = task(name=name, task_run_name=run_name or name, cache_policy=NO_CACHE, persist_result=False)
    return cast("Callable[[Callable[P, R]], Callable[P, R]]", make)
