"""Times every attack on models that none was tuned on, beside the bare cost of the model calls that it makes.

A forward or backward pass is priced in plain float32 torch, and a query in the model's own runtime, each at its best
batch size. Every subject runs in a process of its own.
"""

import argparse
import resource
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

from proofmark.components.attacks.attack import Attack  # First, as it switches telemetry off.

# isort: split
import numpy as np
import subjects
import torch
import yaml
from attack_contenders import opened
from torch import Tensor

from proofmark.components.attacks.art_bridge import art_attacks
from proofmark.components.attacks.passes import Passes
from proofmark.components.attacks.surrogate import Surrogate
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.constraints import Constraints
from proofmark.components.subject import Subject

SAMPLES = {"wide_mlp": 100, "deep_mlp": 500, "vit": 16, "images_224": 2, "classes_100": 100, "table": 10_000}
SETTINGS: dict[str, dict[str, Any]] = {
    "fgsm": {},
    "pgd": {},
    "apgd": {"loss": "targeted", "steps": 10},
    "square": {"queries": 100},
    "deepfool": {},
    "newtonfool": {},
    "fab": {"steps": 5},
    "patch": {"eps": 0.02, "tries": 1},
    "strong": {},
    "art:ProjectedGradientDescent": {"parameters": {"max_iter": 10}},
    "art:CarliniL2Method": {"parameters": {"max_iter": 2, "binary_search_steps": 1}},
}


def prices(subject: Subject) -> dict[str, float]:
    """Seconds for one sample."""
    module = subject.model.module()

    def both(x: Tensor) -> None:
        torch.autograd.grad(module(x.requires_grad_()).sum(), x)

    def price(call: Callable[[Tensor], object]) -> float:
        times, count, took = [], 1, 0.0
        while took < 0.02 and count <= 4096:
            x = subject.data.batch(np.arange(count) % len(subject.data)).x
            for _ in range(3):
                started = perf_counter()
                call(x)
                times.append((took := perf_counter() - started) / count)
            count *= 4
        return min(times)

    forward = price(module)
    return {"query": price(subject.model.scores), "forward": forward, "backward": price(both) - forward}


def counted_sweep(attack: Attack, subject: Subject) -> tuple[float, Counter[str], int]:
    """Seconds, model calls by kind, and the samples left."""
    calls: Counter[str] = Counter()
    read, call, scores = Surrogate.read, Passes.__call__, subject.model.scores

    def counted_scores(x: Tensor) -> Tensor:
        calls["query"] += len(x)
        return scores(x)

    def counted_read(*arguments: Any) -> Any:
        reading = read(*arguments)
        calls.update(
            forward=len(reading.loss), backward=reading.loss.numel() * (reading.gradient is not None)
        )
        return reading

    def counted_call(passes: Passes, x: Tensor) -> Tensor:
        calls["forward"] += len(outputs := call(passes, x))
        if outputs.requires_grad:
            outputs.register_hook(lambda slopes: calls.update(backward=len(slopes)))
        return outputs

    watched = replace(subject, model=replace(subject.model, scores=counted_scores))
    with patch.object(Surrogate, "read", counted_read), patch.object(Passes, "__call__", counted_call):
        started = perf_counter()
        (found,) = sweep_attack(attack, watched, Constraints().domain(subject.data), seed=0)
        return perf_counter() - started, calls, int(found.rows["correct"].sum())


def middle_budget(subject: Subject) -> float:
    """The L∞ budget that breaks about half of the first samples."""
    first = replace(subject, data=subject.data.subset(slice(16)))
    (found,) = sweep_attack(Attack.named("deepfool")(), first, Constraints().domain(first.data), seed=0)
    return float(f"{found.rows['distance'].where(lambda each: each > 0).median() * 0.9:.2g}")


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def sections_of(folder: Path, name: str, times: int) -> dict[str, Any]:
    if name not in SAMPLES:
        return yaml.safe_load(Path(name).read_text())
    sections = subjects.sections(folder, name, subjects.SUBJECTS[name].small * times)
    return sections | {"data": sections["data"] | {"limit": SAMPLES[name] * times}}


def report(folder: Path, name: str, times: int, methods: list[str], eps: float | None) -> None:
    sections = sections_of(folder, name, times)
    started = perf_counter()
    subject = opened(sections["model"], sections["data"])
    loading = f"opened and converted in {perf_counter() - started:.2f} s, {peak_megabytes()} MB"
    eps = eps or middle_budget(subject)
    attacks = [
        Attack.named(one).model_validate({"method": one, "eps": eps} | SETTINGS[one]) for one in methods
    ]
    runs = {
        attack.method: (*counted_sweep(attack, subject), peak_megabytes())
        for attack in attacks
        if subject.data.kind in attack.needs.data
    }
    price = prices(subject)  # Last, as its large batches would raise the peak.
    print(f"\n{name}: {len(subject.data)} samples, linf {eps}, {loading}")
    print("  " + ", ".join(f"{kind} {seconds * 1e6:.3g} µs" for kind, seconds in price.items()))
    for method, (seconds, calls, left, megabytes) in runs.items():
        bare = sum(price[kind] * number for kind, number in calls.items())
        counts = ", ".join(f"{calls[kind]:,} {kind}" for kind in price)
        print(
            f"  {method:30}{seconds:7.2f} s{seconds / bare:7.2f} of bare{megabytes:6} MB{left:7} left  {counts}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the subjects are kept")
    parser.add_argument("--subjects", nargs="+", default=[*SAMPLES], help=f"of {[*SAMPLES]}, or spec files")
    parser.add_argument("--eps", type=float, help="in place of one that breaks about half")
    parser.add_argument("--methods", nargs="+", choices=SETTINGS, default=[*SETTINGS])
    parser.add_argument("--times", nargs="+", type=int, choices=(1, 10), default=[1], help="as many samples")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    art_attacks()  # Imports are not timed.
    for name in options.subjects:
        for times in options.times:
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                pool.submit(report, options.folder, name, times, options.methods, options.eps).result()


if __name__ == "__main__":
    main()
