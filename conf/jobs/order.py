"""Jobs as they travel: the keys and files of a run's jobs, and what a worker makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from proofmark.components.data.settings import DataSettings
from proofmark.components.errors import InputError
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.plugins import is_trusted
from proofmark.conf.fitting import recording
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.jobs.code import local_code, shared_code
from proofmark.conf.jobs.files import Bundle, digest_of, portable
from proofmark.conf.jobs.job import Desk, Job, LogMetrics
from proofmark.conf.jobs.origins import WITHOUT_EFFECT, Origin, Origins, Recipe, outline
from proofmark.conf.spec import Spec


class Ticket(BaseModel):
    """One job."""

    key: str
    kind: str
    settings: dict[str, Any]

    def job(self, root: Path) -> Job:
        module, _, name = self.kind.rpartition(".")
        kind = getattr(import_module(f"proofmark.conf.jobs.{module}"), name)
        assert issubclass(kind, Job)
        return kind.model_validate(self.settings, context={"folder": root})


class Order(BaseModel):
    """All that a worker needs to set up the desk. It cannot grant trust."""

    spec: dict[str, Any]
    device: str
    inputs: dict[str, Recipe | None]
    files: list[tuple[str, str]]
    """Each bundle's digest, and the folder where the run found it."""
    code: str
    mlflow_run_id: str

    def desk(self, root: Path, log_metrics: LogMetrics) -> Desk:
        """`root` holds the files under the paths that they had for the run."""
        kitchen = _Kitchen(root, self.device)
        spec = kitchen.spec(self.spec)
        if shared_code(spec) != self.code:
            raise InputError(
                "A worker has another version of Proofmark, or of a plugin's module, than this run. "
                "Install the same on both, and restart the worker."
            )
        return Desk(spec, {name: one and kitchen.made(one) for name, one in self.inputs.items()}, log_metrics)


class Plan:
    """The keys of some jobs whose inputs all came from files."""

    def __init__(
        self, origins: Origins, spec: Spec, device: str, inputs: dict[str, Origin | None], jobs: Sequence[Job]
    ) -> None:
        known = [one for one in inputs.values() if one]
        read = list(dict.fromkeys(bundle for one in known for bundle in one.read))
        left_out = WITHOUT_EFFECT | {"studies": True, "data": True}
        shared = list(origins.named_in([spec.model_dump(exclude=left_out), spec.code], read))
        self._spec, self._code = spec, shared_code(spec)
        self._inputs = {name: one and one.recipe for name, one in inputs.items()}
        stem = digest_of(
            [self._code, local_code(), device, portable(spec, WITHOUT_EFFECT)]
            + [(name, one and one.key) for name, one in self._inputs.items()]
            + [one.edition for one in shared]
        )
        self.tickets: list[Ticket] = []
        self._sent = dict.fromkeys([*(bundle for one in known for bundle in one.sent), *shared])
        for job in jobs:
            own, settings = list(origins.named_in(job.model_dump(), read)), portable(job)
            kind = f"{type(job).__module__.rpartition('.')[2]}.{type(job).__name__}"
            key = digest_of([stem, kind, settings, [one.edition for one in own]])
            self.tickets.append(Ticket(key=key, kind=kind, settings=settings))
            self._sent |= dict.fromkeys(own)

    @classmethod
    def of(
        cls, origins: Origins, spec: Spec, device: str, inputs: dict[str, Any], jobs: Sequence[Job]
    ) -> Plan | None:
        """None if an input has no file, or if one changed between being read and being hashed."""
        if any(one is not None and origins.of(one) is None for one in inputs.values()):
            return None
        plan = cls(origins, spec, device, {name: origins.of(one) for name, one in inputs.items()}, jobs)
        return plan if all(bundle.as_read for bundle in plan._sent) else None

    @property
    def sent(self) -> list[Bundle]:
        return list(self._sent)

    def order(self, device: str, mlflow_run_id: str) -> Order:
        return Order(
            spec=portable(self._spec),
            device=device,
            inputs=self._inputs,
            files=[(one.digest, str(one.folder)) for one in self._sent],
            code=self._code,
            mlflow_run_id=mlflow_run_id,
        )


class _Kitchen:
    """Follows recipes, each once, and checks that what comes out is what the run has."""

    def __init__(self, root: Path, device: str) -> None:
        self._context, self._device = {"folder": root}, device
        self._made: dict[str, Any] = {}

    def spec(self, content: dict[str, Any] | None) -> Spec:
        return Spec.model_validate((content or {}) | {"device": self._device}, context=self._context)

    def made(self, recipe: Recipe) -> Any:
        if recipe.key not in self._made:
            parts = {name: self.made(part) for name, part in recipe.parts.items()}
            self._made[recipe.key] = (
                parts["subject"].data if "subject" in parts else self._make(recipe, parts)
            )
        return self._made[recipe.key]

    def _make(self, recipe: Recipe, parts: dict[str, Any]) -> Any:
        made: Any
        if recipe.makes == "model":
            model = ModelSettings.model_validate(recipe.settings, context=self._context)
            made = open_model(model, trust_code=is_trusted())
        elif recipe.makes == "data":
            data = DataSettings.model_validate(recipe.settings, context=self._context)
            made = data_of(self.spec(recipe.spec), data, parts.get("source"), like=parts.get("like"))
        else:
            spec = self.spec(recipe.spec)
            made = recording(spec, subject_of(spec, parts["source"], parts["data"])[0])
        unread = made.unread if recipe.makes == "data" else frozenset()
        if recipe.check != (
            outline(made) if recipe.makes == "subject" else Bundle(made.files, unread).digest
        ):
            raise InputError(
                f"A worker found another {'model' if recipe.makes == 'model' else 'data set'} than the run "
                "began with. If a file changed meanwhile, run it again."
            )
        return made
