"""From a model's answers to logits."""

from typing import Literal

import torch
from torch import Tensor

from proofmark.components.models.settings import OutputKind

Output = OutputKind | Literal["values"]
_TINY = torch.finfo(torch.float32).tiny
_SLACK = 2e-3
"""Half-precision probabilities sum to one only this nearly."""


def recognise(answers: Tensor) -> OutputKind:
    """The kind of a classifier's (N, outputs) answers. Rows with NaN say nothing."""
    answers = answers[~answers.isnan().any(1)]
    single = answers.shape[1] == 1
    if ((answers >= -1e-6) & (answers <= 1 + 1e-6)).all() and (single or _near(answers.sum(1), 1)):
        return "probabilities"
    return "log_probabilities" if not single and _near(answers.logsumexp(1), 0) else "logits"


def _near(values: Tensor, wanted: float) -> bool:
    return bool(((values - wanted).abs() <= _SLACK).all())


def to_logits(answers: Tensor, kind: Output) -> Tensor:
    """Finite logits of two or more classes that rank them as `answers` does. NaN stays NaN."""
    if kind == "values":
        return answers
    single = answers.shape[1] == 1
    if kind == "log_probabilities":
        if not single:
            return answers.clamp(min=-1e30)
        answers, kind = answers.exp(), "probabilities"
    if kind == "probabilities":
        logs = answers.clamp(min=_TINY).log()
        answers = logs - (1 - answers).clamp(min=_TINY).log() if single else logs
    return torch.cat([torch.zeros_like(answers), answers], 1) if single else answers
