"""Method selection: which methods can run on this model and data, and why the others cannot."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pydantic import BaseModel

from proofmark.components.constraints import Constraints
from proofmark.components.errors import Unsupported
from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Method
from proofmark.components.studies.study import Study

if TYPE_CHECKING:
    from proofmark.components.subject import Subject


class Choice(BaseModel):
    family: str
    method: str
    usable: bool
    reason: str


class Selector:
    """Converts the model only when a method needs it, and at most once."""

    def __init__(self, subject: Subject, constraints: Constraints | None = None) -> None:
        self._subject, self._constraints = subject, constraints or Constraints()
        self._obstacle = cache(self._access_obstacle)

    def consider(self, method: type[Method] | Method) -> Choice:
        needs, kind, problem = method.needs, self._subject.data.kind, self._subject.problem.kind
        if kind not in needs.data:
            obstacle = f"It is for {' and '.join(needs.data)} data, and this is {kind} data."
        elif problem not in needs.problems:
            obstacle = f"It is for {' and '.join(needs.problems)}, and this is {problem}."
        elif needs.extra and find_spec(needs.extra) is None:
            obstacle = f"It is not installed: pip install 'proofmark[{needs.extra}]'."
        else:
            obstacle = self._obstacle(needs.access) or self._data_obstacle(method)
        name = method.method if isinstance(method, Method) else method.model_fields["method"].default
        reason = obstacle or f"It needs the model's {needs.access}."
        return Choice(family=method.family, method=name, usable=not obstacle, reason=reason)

    def refusal(self, method: Method) -> str | None:
        """Why a method that the spec lists cannot run, and what to use instead."""
        choice = self.consider(method)
        if choice.usable:
            return None
        others = [name for name, other in method.registered().items() if self.consider(other).usable]
        instead = f"Use instead: {', '.join(others)}." if others else "'proofmark check' lists what can run."
        return f"The {method.family} '{method.method}' cannot run. {choice.reason} {instead}"

    def _data_obstacle(self, method: type[Method] | Method) -> str:
        from proofmark.components.perturbations.disturbance import obstacle_to
        from proofmark.components.perturbations.scene import Scene

        chosen, data = method if isinstance(method, Method) else method.model_construct(), self._subject.data
        if isinstance(chosen, Perturbation):
            scene = Scene(data, self._constraints)
            return obstacle_to(chosen, scene, self._subject.model.normalisation) or ""
        return (isinstance(chosen, Study) and chosen.obstacle(data)) or ""

    def _access_obstacle(self, access: str) -> str:
        attempts: dict[str, Callable[[], object]] = {
            "gradients": self._subject.model.module,
            "graph": self._read_graph,
        }
        try:
            attempts.get(access, lambda: None)()
        except Unsupported as error:
            return str(error)
        return ""

    def _read_graph(self) -> None:
        from proofmark.components.verification.properties import preflight

        preflight(self._subject.model.graph())
