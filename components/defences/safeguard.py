"""The safeguard: a model that gives a prediction or a named refusal, and never a silent guess."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from proofmark.components.data.dataset import Dataset, Feature
from proofmark.components.defences.detectors import DETECTORS, Detector, Scores
from proofmark.components.errors import InputError
from proofmark.components.models.guards import blamed
from proofmark.components.settings import DataKind, ProblemKind
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain

Status = Literal["accepted", "invalid", "out_of_distribution", "adversarial"]
_OF_ATTACKS = ("smce", "learned")
_PROBES = 4
_log = logging.getLogger("proofmark.safeguard")


class Answer(NamedTuple):
    status: Status
    reason: str = ""
    prediction: Any = None
    """The class's name, or a regressor's values. None unless the input is accepted."""
    outputs: np.ndarray | None = None


class Description(BaseModel):
    """What the safeguard knows of the data that it was fitted on."""

    format: Literal[1] = 1
    problem: ProblemKind
    kind: DataKind
    shape: tuple[int, ...]
    input_range: tuple[float, float] | None
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    one_hot: tuple[tuple[int, ...], ...]
    detectors: tuple[str, ...]


@dataclass(frozen=True)
class Safeguard:
    description: Description
    model: Scores
    detectors: dict[str, Detector]
    arrays: dict[str, np.ndarray]
    """The valid values, and a few samples with their outputs, by which the model is recognised."""

    @classmethod
    def around(cls, subject: Subject, domain: Domain, detectors: dict[str, Detector]) -> Safeguard:
        data, x = subject.data, subject.data.batch(np.arange(_PROBES) % len(subject.data)).x
        known = {
            name: getattr(data, name) for name in ("kind", "shape", "input_range", "classes", "features")
        }
        description = Description(
            problem=subject.problem.kind, one_hot=domain.one_hot, detectors=tuple(detectors), **known
        )
        ends = {"lower": np.asarray(domain.lower, np.float32), "upper": np.asarray(domain.upper, np.float32)}
        whole = np.zeros((), bool) if domain.grid is None else domain.grid.numpy() == 1
        probes = {"probes": x.numpy(), "answers": subject.judge.outputs(x).numpy()}
        return cls(description, subject.judge.outputs, detectors, ends | probes | {"whole": whole})

    def save(self, path: Path) -> None:
        state = torch.nn.ModuleDict(self.detectors).state_dict()
        weights = {name: value.numpy() for name, value in state.items()}
        np.savez(
            path, allow_pickle=False, description=self.description.model_dump_json(), **self.arrays, **weights
        )

    @classmethod
    def load(cls, path: Path, open_model: Callable[[Dataset, ProblemKind], Scores]) -> Safeguard:
        """`open_model` gets a few samples. Thresholds belong to one model, so any other is refused."""
        with blamed(f"{path} is not a readable safeguard"), np.load(path) as file:
            about = Description.model_validate_json(file["description"].item())
            black = (about.input_range or (0.0,))[0]
            detectors = {name: DETECTORS[name](about.shape, black).eval() for name in about.detectors}
            torch.nn.ModuleDict(detectors).load_state_dict(
                {name: torch.tensor(file[name]) for name in file if "." in name}
            )
            arrays = {name: file[name] for name in ("lower", "upper", "whole", "probes", "answers")}
        x, expected = arrays["probes"], arrays["answers"]
        place, read = np.arange(len(x)), x.__getitem__
        samples = Dataset(
            about.kind,
            about.shape,
            place,
            place * 0,
            read,
            about.input_range,
            features=about.features,
            labels="none",
        )
        model = open_model(samples, about.problem)
        found = model(torch.from_numpy(x)).numpy()
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-3, 1e-3, equal_nan=True):
            raise InputError(f"The model is not the one that {path} was fitted for: its answers differ.")
        return cls(about, model, detectors, arrays)

    def predict(self, sample: Any) -> Answer:
        return self([sample])[0]

    @torch.no_grad()
    def __call__(self, samples: Any) -> list[Answer]:
        """An answer for each sample. A sample is in the data's shape, with channels first, and in its range."""
        checked = [self._validated(sample) for sample in samples]
        valid = [torch.from_numpy(one) for one in checked if not isinstance(one, Answer)]
        examined = iter(self._examine(torch.stack(valid)) if valid else ())
        answers = [one if isinstance(one, Answer) else next(examined) for one in checked]
        for answer in answers:
            if answer.status != "accepted":
                _log.info("Refused as %s: %s", answer.status, answer.reason)
        return answers

    def _validated(self, sample: Any) -> np.ndarray | Answer:
        try:
            with np.errstate(over="ignore"):
                x = np.asarray(sample).astype(np.float32, casting="same_kind")
        except (TypeError, ValueError):
            return Answer("invalid", "It is not an array of real numbers.")
        if x.shape != self.description.shape:
            return Answer("invalid", f"Its shape is {x.shape}, not {self.description.shape}.")
        if not np.isfinite(x).all():
            return Answer("invalid", "A value is NaN or infinite.")
        if ((x < self.arrays["lower"]) | (x > self.arrays["upper"])).any():
            return Answer("invalid", "A value is outside its range.")
        if (self.arrays["whole"] & (x != x.round())).any():
            return Answer("invalid", "A whole number or a category has a fractional value.")
        if any(x[list(group)].sum() != 1 for group in self.description.one_hot):
            return Answer("invalid", "A categorical column holds no known category, or several.")
        return x

    def _examine(self, x: Tensor) -> list[Answer]:
        outputs = self.model(x)
        alarms = {
            name: detector.alarm(x, outputs, self.model) > 0 for name, detector in self.detectors.items()
        }
        return [
            self._answer(row, [name for name in alarms if alarms[name][at]])
            for at, row in enumerate(outputs.numpy())
        ]

    def _answer(self, outputs: np.ndarray, raised: list[str]) -> Answer:
        if not np.isfinite(outputs).all():
            return Answer("invalid", "The model's answer is NaN or infinite.")
        if raised:
            status: Status = "adversarial" if raised[0] in _OF_ATTACKS else "out_of_distribution"
            return Answer(status, f"The detector '{raised[0]}' raised its alarm.")
        graded = self.description.problem == "regression"
        return Answer(
            "accepted", "", outputs if graded else self.description.classes[outputs.argmax()], outputs
        )
