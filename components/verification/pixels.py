"""A segmenter's certificate: for each pixel, the classes that it may still take."""

from __future__ import annotations

from itertools import combinations
from math import prod
from time import perf_counter

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor

from proofmark.components.attacks.attack import Attack
from proofmark.components.attacks.ledger import Ledger
from proofmark.components.attacks.pixelwise import attack_pixelwise
from proofmark.components.attacks.search import Search
from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.condition import Condition
from proofmark.components.data.dataset import Batch
from proofmark.components.errors import SoundnessError, Unsupported
from proofmark.components.models import onnx_edits
from proofmark.components.problems.segmentation import Segmentation, Tally
from proofmark.components.progress import progress
from proofmark.components.settings import format_level
from proofmark.components.subject import Subject
from proofmark.components.threat import Threat
from proofmark.components.verification.bounds.region import Region
from proofmark.components.verification.cores import cores_for
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.fidelity import cushion, points_around, tie_of
from proofmark.components.verification.questions import Certificate
from proofmark.components.verification.ranges import output_range
from proofmark.components.verification.samples import Setting, region_around
from proofmark.components.verification.task import is_proof
from proofmark.components.verification.verifier import Verifier

MOST_LEADS = 2**20
"""Of one class over another, at all pixels together."""


def graph_of_leads(question: Certificate, subject: Subject) -> ModelProto:
    """Gives the lead of each class over each later one. Bounds on the logits themselves would be far looser."""
    assert isinstance(subject.problem, Segmentation)
    classes, size = subject.problem.classes, subject.data.shape[1:]
    if question.radius or question.dominance or question.relevance or question.precision:
        raise Unsupported(
            "For a segmenter, a certificate takes no radius, dominance, relevance or precision."
        )
    if (outputs := classes * (classes - 1) // 2 * prod(size)) > MOST_LEADS:
        raise Unsupported(
            f"{classes} classes at {prod(size):,} pixels are too many to prove. Set a smaller data.size."
        )
    steps: list[onnx_edits.Step] = [
        ("Reshape", np.array([-1, classes, *size], np.int64), {}),
        ("Conv", _duels(classes).numpy()[..., None, None], {"kernel_shape": [1, 1]}),
        ("Reshape", np.array([-1, outputs], np.int64), {}),
    ]
    return onnx_edits.wrapped(subject.model.graph(), subject.data.shape, [], steps, outputs)


def _duels(classes: int) -> Tensor:
    """(pairs, classes): 1 for the first of each pair, and −1 for the second."""
    unit = torch.eye(classes)
    return torch.stack([unit[first] - unit[second] for first, second in combinations(range(classes), 2)])


def certify_pixels(question: Certificate, setting: Setting, rows: slice) -> list[Condition]:
    subject, data = setting.subject, setting.subject.data.subset(rows)
    conditions = [Condition("certificate", question.method, question.norm, eps) for eps in question.eps]
    stable: list[list[Tensor]] = [[] for _ in conditions]
    surrogate = Surrogate(subject, allow_half=False)
    with cores_for(setting.network), progress(f"Certifying with {question.method}", len(data)) as advance:
        for batch in data.batches(1):
            image = _Image(setting, batch, surrogate, question.eps[-1])
            for eps, condition, maps in zip(question.eps, conditions, stable, strict=True):
                maps.append(image.certify(eps, question.timeout, condition))
            advance(1)
    for eps, condition, maps in zip(question.eps, conditions, stable, strict=True):
        condition.arrays = {
            "index": data.position,
            "stable": torch.stack(maps).view(-1, *data.shape[1:]).numpy(),
        }
        if left := int((condition.columns["verdict"] == "open").sum()):
            condition.notes.append(
                f"Within {format_level(eps)}, {left} of {len(data)} samples are neither proven nor broken as a "
                "whole. Only their proven pixels count as right."
            )
    return conditions


class _Image:
    def __init__(self, setting: Setting, batch: Batch, surrogate: Surrogate, largest: float) -> None:
        subject = setting.subject
        assert isinstance(subject.problem, Segmentation)
        self._setting, self._batch = setting, batch
        self._surrogate, self._problem = surrogate, subject.problem
        self._ledger, self._duels = Ledger(subject.judge, batch), _duels(subject.problem.classes).double()
        self._answer = self._problem.answer(self._ledger.clean)[0]
        [points] = points_around(batch.x, Threat(setting.norm, largest, setting.domain))
        logits = self._problem.logits(subject.model.graph_scores(points)).double()
        ours = setting.network(points.flatten(1).to(subject.device, torch.float64)).cpu()
        room = cushion(ours, (self._duels @ logits).flatten(1)) + 2.0**-21 * logits.abs().max()
        self._room = room + tie_of(subject.model)

    def certify(self, eps: float, timeout: float, condition: Condition) -> Tensor:
        """Records the worst figures that the bounds leave possible. Returns which pixels keep their answer."""
        began, problem, ledger = perf_counter(), self._problem, self._ledger
        self._attack(eps)
        found = problem.answer(ledger.outputs)[0]
        possible = self._possible(eps, found != self._answer, Deadline.after(timeout))
        for answer in (self._answer, found):
            if not (possible.gather(0, answer.clamp(min=0)[None])[0] | (answer < 0)).all():
                raise SoundnessError(
                    f"A pixel of sample {self._batch.position[0]} takes a class that is ruled out."
                )
        possible |= (self._answer < 0) | (found < 0)
        stable = possible.sum(0) == 1
        columns = problem.columns_of(self._worst_tally(possible, stable))
        verdict = "broken" if ledger.broken[0] else "proven" if columns["correct"][0] else "open"
        seconds = perf_counter() - began
        more = {"verdict": verdict, "stable_share": float(stable.double().mean()), "seconds": seconds}
        condition.add_rows(
            self._batch.position, columns | {name: np.array([value]) for name, value in more.items()}
        )
        condition.seconds += seconds
        if verdict == "broken":
            condition.add_examples(self._batch.position, ledger.points.numpy())
        return stable

    def _attack(self, eps: float) -> None:
        """A pixel that is seen to turn needs no tighter bound."""
        if eps > 0:
            threat = Threat(self._setting.norm, eps, self._setting.domain)
            generator = torch.Generator(self._setting.subject.device)
            search = Search(self._ledger, threat, self._surrogate, generator.manual_seed(0))
            attack_pixelwise(search)
            if self._surrogate.has_gradients:
                Attack.named("bim").model_validate({"eps": eps}).run(search)

    def _possible(self, eps: float, turned: Tensor, deadline: Deadline) -> Tensor:
        """(classes, pixels). `auto` goes from cheap bounds to dear ones while any pixel is in doubt."""
        setting = self._setting
        region = region_around(setting, self._batch.x, eps)
        cheaper = ("interval", "crown") if setting.verifier.complete else ()
        possible = torch.ones(self._problem.classes, len(turned), dtype=torch.bool)
        for verifier in (*(Verifier.named(name).model_validate({}) for name in cheaper), setting.verifier):
            possible &= ~self._beaten(verifier, region, deadline)
            if deadline.passed or (possible.sum(0) <= 1 + turned).all():
                break
        return possible

    def _beaten(self, verifier: Verifier, region: Region, deadline: Deadline) -> Tensor:
        """Where another class is proven to be ahead."""
        lower, upper = (
            end.cpu() for end in output_range(verifier, self._setting.network, region, deadline, None)
        )
        ahead, behind = (
            is_proof(end - self._room).view(len(self._duels), -1).double() for end in (lower, -upper)
        )
        return (self._duels < 0).double().T @ ahead + (self._duels > 0).double().T @ behind > 0

    def _worst_tally(self, possible: Tensor, stable: Tensor) -> Tally:
        """A pixel in doubt is lost to its own class, and counts against every other that it may take."""
        problem, truth = self._problem, self._batch.y.flatten(1)
        hits = problem.count(truth, stable & (self._answer == truth))
        wrongly = possible & (truth >= 0) & (torch.arange(problem.classes)[:, None] != truth)
        return Tally(hits, problem.count(truth, truth >= 0), hits + wrongly.sum(1))
