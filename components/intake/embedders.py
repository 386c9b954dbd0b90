"""An embedder's gallery, and each query's place in it."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset, Truth
from proofmark.components.errors import InputError
from proofmark.components.intake.trial import Fitted, Trial
from proofmark.components.judge import Judge
from proofmark.components.models.named import Chosen
from proofmark.components.problems.similarity import Similarity
from proofmark.components.progress import progress

_CUSTOMARY = ("image_embeds", "embeddings", "embedding", "pooler_output")


def read_embedder(trial: Trial) -> Fitted:
    data, gallery = trial.data, trial.data.gallery or trial.data
    vectors = (name for name, values in trial.outputs[0].items() if 1 < values.numel() == max(values.shape))
    head = Chosen(trial.choose(vectors, _CUSTOMARY, "one embedding for each sample"))
    if len(gallery) < 2:
        raise InputError("The gallery needs at least two samples.")
    model, labelled = trial.model(head), data.labels not in ("none", "predicted")
    if labelled and gallery.labels == "none":
        raise InputError("The queries have labels, so data.gallery needs them too.")
    empty = Similarity(gallery, torch.zeros(0), torch.zeros(0))
    embeddings = _embedded(gallery, Judge(model, empty))
    if not (finite := embeddings.isfinite().all(1)).all():
        raise InputError(
            f"The model's embedding of gallery sample {gallery.position[~finite][0]} is not finite."
        )
    classes = tuple(dict.fromkeys((*data.classes, *gallery.classes))) if labelled else ()
    labels = _labels(gallery, classes) if labelled else np.arange(len(gallery))
    problem = Similarity(gallery, embeddings, torch.from_numpy(labels), trial.settings.distance)
    own, wanted = (
        np.array(_own_rows(data, gallery)),
        _labels(data, classes) if labelled else np.full(len(data), -1),
    )
    clean = embeddings[own] if (own >= 0).all() else _embedded(data, Judge(model, problem))
    if gallery.read is not data.read:  # A copy that is the only match is what the query is meant to find.
        own[np.bincount(labels, minlength=len(classes))[wanted] < 2] = -1
    y = torch.from_numpy(np.c_[wanted, own, 0 * own])
    if not labelled:
        y[:, 0] = torch.stack(
            [problem.sides(one[None], row[None])[1].argmax() for one, row in zip(clean, y, strict=True)]
        )
    y[:, 2], lead = problem.standing(clean, y)
    notes = _notes(y, lead, labels) if labelled else []
    targets = dict(zip(data.position.tolist(), y.numpy(), strict=True))
    truth = Truth("matches", lambda positions: np.stack([targets[position] for position in positions]))
    data = replace(data, truth=truth, classes=classes, labels="outputs" if labelled else "predicted")
    facts = {
        "Output": f"'{head.name}': an embedding of {embeddings.shape[1]} values, by {problem.distance} distance",
        "Gallery": f"{len(gallery):,} samples" + ", less each query itself" * bool((own >= 0).any()),
    }
    return Fitted(model, head, data.noting(warnings=notes), problem, facts)


def _embedded(data: Dataset, judge: Judge) -> Tensor:
    parts = []
    with progress("embedding", len(data)) as advance:
        for batch in data.batches():
            parts.append(judge.outputs(batch.x))
            advance(len(batch.x))
    return torch.cat(parts)


def _labels(data: Dataset, classes: tuple[str, ...]) -> np.ndarray:
    index = {name: number for number, name in enumerate(classes)}
    return np.array([index[name] for name in data.classes], np.int64)[data.y]


def _own_rows(data: Dataset, gallery: Dataset) -> list[int]:
    """Where each query is in the gallery, or −1. It would otherwise find itself, whatever the model is worth."""
    if gallery.read is data.read:
        rows = {position: row for row, position in enumerate(gallery.position.tolist())}
        return [rows.get(position, -1) for position in data.position.tolist()]
    copies = {digest: row for row, digest in enumerate(_digests(gallery))}
    return [copies.get(digest, -1) for digest in _digests(data)]


def _digests(data: Dataset) -> Iterator[bytes]:
    return (sha256(x.numpy().tobytes()).digest() for batch in data.batches() for x in batch.x)


def _notes(y: Tensor, lead: Tensor, labels: np.ndarray) -> list[str]:
    if len(np.unique(labels)) < 2:
        raise InputError("Every sample of the gallery has the same label, so no search could fail.")
    if (lost := int((lead == -torch.inf).sum())) == len(y):
        raise InputError("No query has a match: no other sample of the gallery has its label.")
    return [f"{lost} of {len(y)} queries have no match in the gallery. They count as not found."] * (lost > 0)
