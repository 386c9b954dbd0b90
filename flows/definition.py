"""What the flows have in common as Prefect objects."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Flow, tags
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.settings import temporary_settings
from prefect.states import Failed

from proofmark.tasks.servers import prefect_server
from proofmark.tasks.step import TAG

P = ParamSpec("P")
R = TypeVar("R")

HEARTBEAT_SECONDS = 30

_LIVE_OBJECTS = ("model", "data", "train_data")


class _Unmet(Exception):
    def __init__(self, message: str, result: object) -> None:
        super().__init__(message)
        self.result = result


def failed(result: R, name: str, message: str) -> R:
    """For a flow to return: Prefect records a failed state of this name, and a caller still gets the result."""
    return cast(R, Failed(name=name, message=message, data=_Unmet(message, result)))


class ProofmarkFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._run(*args, **kwargs)
        except _Unmet as unmet:
            return unmet.result

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get():  # A subflow stays on its parent's server.
            return super().__call__(*args, **kwargs)
        with (
            prefect_server(),
            tags(TAG),
            temporary_settings({"flows.heartbeat_frequency": HEARTBEAT_SECONDS}),
        ):
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Record only the type of a model or data set from Python: their content is not for the server."""
        named = {
            key: f"<{type(parameters[key]).__name__}>"
            for key in _LIVE_OBJECTS
            if not isinstance(parameters.get(key), str | None)
        }
        return super().serialize_parameters(dict(parameters) | named)


def flow(function: Callable[P, R], name: str | None = None) -> Flow[P, R]:
    return ProofmarkFlow(function, name=name, flow_run_name=run_name, persist_result=False)


def run_name() -> str:
    """Such as `evaluate weld`, after the spec or else the model."""
    parameters = flow_run.parameters
    spec = parameters.get("spec")
    subject = spec.get("name") if isinstance(spec, Mapping) else spec
    subject = parameters.get("name") or subject or parameters.get("model")
    words = Path(subject).stem if isinstance(subject, str | Path) else ""
    return f"{flow_run.flow_name} {words[:80]}".strip()
