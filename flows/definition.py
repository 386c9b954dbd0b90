"""What the three flows have in common as Prefect objects."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow

P = ParamSpec("P")
R = TypeVar("R")

_LIVE_OBJECTS = ("model", "data")


class _Flow(Flow[P, R]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Record only the type of a model or data set from Python: their content is not for the server."""
        named = {
            key: f"<{type(parameters[key]).__name__}>"
            for key in _LIVE_OBJECTS
            if parameters.get(key) is not None
        }
        return super().serialize_parameters(dict(parameters) | named)


def flow(function: Callable[P, R]) -> Flow[P, R]:
    return _Flow(function, persist_result=False)
