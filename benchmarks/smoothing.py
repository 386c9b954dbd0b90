"""Smoothing beside ART's at equal draws, and the sequential test beside a fixed 100,000 draws.

python benchmarks/smoothing.py DATA [--images 100] [--raced 3]
"""

import argparse
import resource
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from scipy.stats import beta
from torch import nn

from proofmark.components.models.load import open_model
from proofmark.components.problems.classification import Classification
from proofmark.components.subject import Subject
from proofmark.components.threat import Domain
from proofmark.components.training.course import Course
from proofmark.components.training.export import export_network
from proofmark.components.training.methods.vanilla import Noise
from proofmark.components.training.network import fresh_network
from proofmark.components.verification.questions import Certificate
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec

SIGMA, RADIUS, DRAWS, ALPHA = 0.5, 0.5, 100_000, 0.001


class Art(PyTorchRandomizedSmoothing):
    def _lower_confidence_bound(self, n_class_samples: int, n_total_samples: int) -> float:
        """ART's own needs statsmodels for this one quantile."""
        return beta.ppf(self.alpha, n_class_samples, n_total_samples - n_class_samples + 1)


def noise_trained(data: Path, images: int) -> tuple[nn.Module, Subject]:
    """The network for ART, and its ONNX export for us, as `improve` leaves it."""
    architecture = {"method": "convnet", "width": 8, "hidden": 64}
    trainer = Noise.model_validate({"sigma": SIGMA, "epochs": 5, "architecture": architecture})
    assert trainer.architecture is not None
    spec = load_spec({"data": {"path": data / "mnist/train.npz"}})
    training = data_of(spec, spec.data, None)
    start = fresh_network(trainer.architecture, training, 0)
    network = trainer.fit(start, Course(training, Classification())).network
    with TemporaryDirectory() as folder:
        export_network(network, training, Path(folder), for_torch=False)
        test = {"path": data / "mnist/test.npz", "limit": images}
        spec = load_spec({"model": {"path": Path(folder, "model.onnx")}, "data": test, "device": "cpu"})
        source = open_model(spec.model, trust_code=False)
        return network, subject_of(spec, source, data_of(spec, spec.data, source))[0]


def ours(subject: Subject, full: bool) -> pd.DataFrame:
    question = Certificate(method="smoothing", sigma=SIGMA, eps=(RADIUS,), radius=full)
    return question.certify(subject, Domain(0, 1))[-1].rows


def timed(name: str, work: Callable[[], Any]) -> tuple[Any, float]:
    started = process_time()
    result = work()
    seconds, peak = process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {seconds:.1f} CPU s; peak so far {peak:.0f} MB", flush=True)
    return result, seconds


def race(network: nn.Module, subject: Subject) -> None:
    """ART gets its best batch size."""
    x = subject.data.batch(slice(None)).x.numpy()
    rows, seconds = timed("Proofmark", lambda: ours(subject, full=True))
    print(f"  radii {rows.certified_radius.round(3).tolist()}")
    peer = Art(
        network,
        nn.CrossEntropyLoss(),
        x.shape[1:],
        10,
        device_type="cpu",
        sample_size=100,
        scale=SIGMA,
        alpha=ALPHA,
    )
    trials = {
        size: timed(f"  ART's batch of {size}", lambda size=size: peer.certify(x[:1], 10_000, size))[1]
        for size in (32, 128, 512)
    }
    (_, radii), theirs = timed("ART", lambda: peer.certify(x, DRAWS, min(trials, key=trials.__getitem__)))
    print(f"  radii {np.round(radii, 3).tolist()}\nFull radius: {theirs / seconds:.2f}x ART")


def sequential(subject: Subject) -> None:
    quick, _ = timed("Sequential", lambda: ours(subject, full=False))
    fixed, _ = timed("Fixed", lambda: ours(subject, full=True))
    draws = quick.draws.mean() + 100
    print(
        f"Of {len(quick)} images, the sequential test certifies {quick.correct.sum()} and the fixed one "
        f"{fixed.correct.sum()}; they differ on {(quick.correct != fixed.correct).sum()}.\n"
        f"{draws:,.0f} draws on average, with those that pick the class: {(DRAWS + 100) / draws:.1f}x fewer"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--raced", type=int, default=3, help="how many of them ART certifies too")
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} thread(s)")
    network, subject = noise_trained(options.data.resolve(), options.images)
    race(network, replace(subject, data=subject.data.subset(slice(options.raced))))
    sequential(subject)
