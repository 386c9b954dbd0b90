"""Times Proofmark's attacks beside ART, Foolbox, torchattacks and AutoAttack, each in its own process."""

import argparse
import csv
import resource
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fractions import Fraction
from math import nan
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from proofmark.components.settings import format_level  # First, as it switches telemetry off.

# isort: split
import attack_contenders as contenders
import numpy as np
import onnx
import onnxruntime
import torch
from attack_contenders import ORDERS, Job
from onnx2pytorch import ConvertModel

Contender = Callable[[Job, torch.nn.Module], contenders.Attacker]
PGD_PEERS = (contenders.torchattacks, contenders.foolbox, contenders.art)
SWEEPS = {"cifar10": tuple(steps / 255 for steps in (1, 2, 4, 8, 16)), "mnist": (0.05, 0.1, 0.2, 0.3, 0.4)}
REPEAT_SECONDS = 3


class Timing(NamedTuple):
    seconds: float
    quality: str
    megabytes: int


def time_one(contender: Contender, job: Job, peers: Path) -> Timing:
    """The fastest of up to three runs. Imports and model conversion are left out for everyone."""
    sys.path.append(str(peers))
    warnings.simplefilter("ignore")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with np.load(job.data) as arrays:
        x = torch.from_numpy(arrays["x"][: job.n]).permute(0, 3, 1, 2).contiguous() / 255
        y = torch.from_numpy(arrays["y"][: job.n])
    attack = contender(job, ConvertModel(onnx.load(job.model)).eval().requires_grad_(False).to(device))
    times: list[float] = []
    while len(times) < 3 and sum(times) < REPEAT_SECONDS:
        torch.manual_seed(0)
        started = perf_counter()
        examples = [batch.detach().cpu() for batch in attack(x.to(device), y.to(device))]
        times.append(perf_counter() - started)
    return Timing(
        min(times), quality(job, x, y, examples), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    )


def quality(job: Job, x: torch.Tensor, y: torch.Tensor, examples: list[torch.Tensor]) -> str:
    """Everyone's examples are scored alike, in onnxruntime."""
    session = onnxruntime.InferenceSession(job.model)

    def correct(batch: torch.Tensor) -> np.ndarray:
        return (
            session.run(None, {session.get_inputs()[0].name: batch.float().numpy()})[0].argmax(1) == y.numpy()
        )

    distances = [np.linalg.norm((batch - x).flatten(1), ORDERS[job.norm], axis=1) for batch in examples]
    if not job.budgets:
        found = np.where(correct(examples[0]), np.inf, distances[0])[correct(x)]
        found = np.nan_to_num(found, nan=np.inf, posinf=np.inf)
        return f"median distance {np.median(found):.4f}, {np.isinf(found).sum()} unbroken"
    left = (
        (correct(x) & (correct(batch) | (distance > eps * 1.001))).sum()
        for batch, distance, eps in zip(examples, distances, job.budgets, strict=True)
    )
    return f"{' '.join(map(str, left))} unbroken"


def reference_jobs(data: Path) -> Iterator[Job]:
    with (data / "models" / "reference.csv").open() as file:
        for row in csv.DictReader(file):
            if "autoattack" in row["attack"]:
                images = data / row["model"].split("_")[0] / "test.npz"
                budgets = (float(Fraction(row["eps"])),)
                yield Job(data / "models" / row["model"], images, int(row["n"]), "", row["norm"], budgets)


def races(work: str, data: Path) -> Iterator[tuple[list[Job], tuple[Contender, ...]]]:
    """Our jobs, and the peers that run the first of them."""
    rows = list(reference_jobs(data))
    one_per_model = {job.model: job for job in reversed(rows) if job.norm == "linf"}.values()
    for job in rows if work == "autoattack" else reversed(one_per_model):
        if work == "autoattack":
            yield [replace(job, method=name) for name in ("autoattack", "strong")], (contenders.pyautoattack,)
        elif work in ("pgd", "sweep"):
            budgets = SWEEPS[job.data.parent.name] if work == "sweep" else job.budgets
            yield [replace(job, method="pgd", budgets=budgets)], PGD_PEERS
        else:
            yield (
                [replace(job, method=work, norm="l2", budgets=(), n=50)],
                (contenders.foolbox, contenders.art),
            )


def main() -> None:
    every = ["sweep", "pgd", "deepfool", "newtonfool", "autoattack"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds models/reference.csv, its models, and <data set>/test.npz"
    )
    parser.add_argument(
        "--peers", type=Path, default=Path("build/peers"), help="where `make peers` installed them"
    )
    parser.add_argument("--work", nargs="+", choices=every, default=every)
    parser.add_argument("--without", nargs="+", default=[], help="peers, or our autoattack, to leave out")
    parser.add_argument("--rows", nargs="+", type=int, help="which of each work's rows, counted from 0")
    options = parser.parse_args()

    def run(contender: Contender, job: Job) -> Timing:
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            return pool.submit(time_one, contender, job, options.peers).result()

    for work in options.work:
        for row, (jobs, peers) in enumerate(races(work, options.data)):
            if options.rows and row not in options.rows:
                continue
            job = jobs[0]
            print(f"\n{work}: {job.model.stem}, {job.n} images, {job.norm}", *map(format_level, job.budgets))
            theirs = {peer.__name__: run(peer, job) for peer in peers if peer.__name__ not in options.without}
            ours = {
                f"proofmark {one.method}": run(contenders.proofmark, one)
                for one in jobs
                if one.method not in options.without
            }
            fastest = min((timing.seconds for timing in theirs.values()), default=nan)
            for name, (seconds, found, megabytes) in (theirs | ours).items():
                print(
                    f"  {name:22}{seconds:8.2f} s{fastest / seconds:7.1f}x{megabytes:6} MB  {found}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
