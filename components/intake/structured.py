"""The format check for segmentation, detection, counting and similarity."""

from collections.abc import Callable

import torch
from torch import Tensor

from proofmark.components.assessment.metric import Rows
from proofmark.components.assessment.metrics import named
from proofmark.components.data.dataset import Dataset
from proofmark.components.errors import InputError
from proofmark.components.intake.counts import read_counter
from proofmark.components.intake.detectors import looks_like_boxes, read_detector
from proofmark.components.intake.embedders import read_embedder
from proofmark.components.intake.findings import Findings
from proofmark.components.intake.layout import find_adapter, input_facts
from proofmark.components.intake.segmenters import looks_like_maps, read_segmenter
from proofmark.components.intake.trial import Fitted, Trial
from proofmark.components.models.named import outputs_of
from proofmark.components.models.settings import ModelSettings
from proofmark.components.models.source import Source
from proofmark.components.problems.inference import problem_of
from proofmark.components.settings import PLAIN_PROBLEMS, ProblemKind
from proofmark.components.subject import Subject

_READERS: dict[str, Callable[[Trial], Fitted]] = {
    "segmentation": read_segmenter,
    "detection": read_detector,
    "counting": read_counter,
    "similarity": read_embedder,
}
_TRUTHS = {
    "segmentation": ("masks",),
    "detection": ("boxes",),
    "counting": ("boxes",),
    "similarity": ("matches",),
}
_CURES = {"segmentation": "masks. Set data.masks", "detection": "boxes. Set data.boxes"}


def structured_problem(
    source: Source, settings: ModelSettings, data: Dataset, problem: ProblemKind | None, samples: Tensor
) -> ProblemKind | None:
    """As the spec, the data or the model's outputs say. None is classification or regression."""
    problem = problem or (problem_of(data) if data.truth else "similarity" if data.gallery else None)
    problem = problem or source.signature.problem
    if data.truth and data.truth.form not in _TRUTHS.get(problem or "", ()):
        raise InputError(f"The data has {data.truth.form}, which are not for {problem}.")
    if problem is None and data.kind == "image" and (data.classes or data.labels == "none"):
        adapter = find_adapter(source, settings, data, samples, outputs_of)
        outputs = outputs_of(source, adapter, samples[:1])
        if looks_like_maps(outputs, data, settings):
            problem = "segmentation"
        elif not settings.output_name and looks_like_boxes(outputs):
            problem = "detection"
    if problem in _CURES and not data.truth and data.labels != "none":
        raise InputError(
            f"The problem is {problem}, but the data has a label for each image, not {_CURES[problem]}."
        )
    if problem in _CURES and data.kind != "image":
        raise InputError(f"The problem is {problem}, which needs images, but this is {data.kind} data.")
    return None if problem in PLAIN_PROBLEMS else problem


def check_structured(
    problem: ProblemKind,
    source: Source,
    settings: ModelSettings,
    data: Dataset,
    tolerance: float | None,
    device: str,
) -> tuple[Subject, Findings]:
    trial = Trial.of(source, settings, data, tolerance)
    fitted = _READERS[problem](trial)
    subject = Subject(fitted.model, fitted.data, fitted.problem, device)
    probe = subject.data.batch(trial.rows)
    scores = torch.cat([*map(fitted.head, trial.outputs)])
    if (broken := scores.isnan().any(1)).all():
        raise InputError("The model answers NaN to every sample. Check its weights and model.normalize.")
    metric = named(subject.problem.metrics[0])
    value = metric.value(Rows(subject.problem.columns(scores, probe.y)))
    facts = {
        **input_facts(source, trial.adapter),
        **fitted.facts,
        "Data": f"{data.kind}, shape {data.shape}",
        **subject.data.facts,
        "Input range": "[{:g}, {:g}]".format(*data.input_range) if data.input_range else "not declared",
        "Problem": problem,
        f"Clean {metric.method}": f"{value:.3g} on {len(scores)} samples",
    }
    warnings = {
        "The model's answers are random: two calls on one input differ.": subject.model.random,
        f"The model answers NaN to {int(broken.sum())} of {len(scores)} clean samples.": broken.any(),
        "The data has no labels, so every figure measures agreement with the model's own clean answers. "
        "That is stability, not accuracy.": subject.data.labels == "predicted",
        f"The clean {metric.method} is {value:.2g} on {len(scores)} samples. Check model.input_range, "
        "model.normalize and the order of model.classes.": metric.share and value < 0.1,
    }
    return subject, Findings(facts=facts, warnings=[*subject.data.warnings, *filter(warnings.get, warnings)])
