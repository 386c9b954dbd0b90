"""What ten times the data costs: whole runs through the CLI, and each perturbation, metric and study on its own."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

ON_TABLES = ["noise", "missing_cells", "outliers", "range_edges"]
ON_IMAGES = ["gaussian_noise", "defocus_blur", "jpeg", "rotation"]
CASES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "csv": ("table", 100_000, {"perturbations": ON_TABLES}),
    "parquet": ("table", 100_000, {"perturbations": ON_TABLES}),
    "attacked": ("table", 100_000, {"attacks": [{"method": "fgsm", "eps": [0.01, 0.1]}]}),
    "images_224": ("images_224", 10, {"perturbations": ON_IMAGES}),
    "classes_100": (
        "classes_100",
        200,
        {"perturbations": ON_IMAGES, "metrics": ["accuracy", "recall", "auroc"]},
    ),
    "series": ("deep_mlp", 5000, {"perturbations": ["drift", "gaps", "spikes", "stuck_sensor"]}),
}
"""The subject, the smaller number of samples, and the rest of the spec."""
_BROUGHT = ("target_rate", "median_distance", "abstention_rate")


def spec_of(folder: Path, case: str, count: int) -> dict[str, Any]:
    import pandas as pd
    from subjects import sections

    spec = sections(folder, CASES[case][0], count) | CASES[case][2]
    if case == "parquet":
        text = Path(spec["data"]["path"])
        if not (packed := text.with_suffix(".parquet")).exists():
            pd.read_csv(text).to_parquet(packed)
        spec["data"]["path"] = str(packed)
    return spec | {"data": spec["data"] | ({"kind": "series"} if case == "series" else {})}


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = perf_counter()
    work(*arguments)
    return perf_counter() - started


def opened(content: dict[str, Any]) -> tuple[Any, float]:
    """The subject, and the seconds that reading and checking its data took."""
    from proofmark.components.models.load import open_model
    from proofmark.conf.fitting import recording
    from proofmark.conf.intake import data_of, subject_of
    from proofmark.conf.spec import Spec

    spec = Spec.model_validate(content)
    source, started = open_model(spec.model, trust_code=False), perf_counter()
    subject = subject_of(spec, source, data_of(spec, spec.data, source))[0]
    return recording(spec, subject), perf_counter() - started


def bare_pass(spec: dict[str, Any], count: int) -> float:
    """The seconds that onnxruntime alone takes for so many samples, at its best batch size."""
    import numpy as np
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = InferenceSession(spec["model"]["path"], options)
    (taken,) = session.get_inputs()
    sizes = [max(1, values // int(np.prod(taken.shape[1:]))) for values in (2**14, 2**17, 2**19)]
    batches = [np.random.default_rng(0).random((size, *taken.shape[1:]), np.float32) for size in sizes]
    return count * min(seconds(session.run, None, {taken.name: x}) / len(x) for x in batches * 4)


def passes(spec: dict[str, Any]) -> int:
    """The clean one and one for each level. An attack's budget counts as a gradient, which is two, and a judge's."""
    return (
        1
        + 5 * len(spec.get("perturbations", ()))
        + sum(3 * len(one["eps"]) for one in spec.get("attacks", ()))
    )


def whole_run(spec: dict[str, Any]) -> tuple[float, int]:
    """Seconds, and the peak megabytes of the largest process."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "spec.yaml").write_text(json.dumps(spec))
        command = [Path(sys.executable).with_name("proofmark"), "evaluate", "spec.yaml", "--out", "run"]
        started = perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        return perf_counter() - started, usage.ru_maxrss // 1024


def runs(folder: Path, cases: list[str]) -> None:
    print("| Data | Samples | Seconds | Ratio | Model calls alone | Peak MB | Ratio |\n" + "|---" * 7 + "|")
    with ProcessPoolExecutor(
        1
    ) as apart:  # A child process starts with its parent's peak, so this one stays small.
        for case in cases:
            counts = CASES[case][1], 10 * CASES[case][1]
            specs = [apart.submit(spec_of, folder, case, count).result() for count in counts]
            bare = passes(specs[0]) * apart.submit(bare_pass, specs[0], counts[0]).result()
            (short, low), (long, high) = map(whole_run, specs)
            print(
                f"| {case} | {counts[0]:,}, {counts[1]:,} | {short:.1f}, {long:.1f} | {long / short:.1f}x | "
                f"{bare:.2f}, {10 * bare:.1f} | {low:,}, {high:,} | {high / low:.2f}x |",
                flush=True,
            )


def studies_of(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """With the data itself as the other data, and the model as the other model."""
    other = {"data": spec["data"]}
    mirror = {"perturbation": {"method": spec["perturbations"][0], "severities": 3}}
    plain = (
        "combinations",
        "first_failure",
        "corruption_error",
        "fault_score",
        "calibration",
        "invalid_input",
    )
    return {name: {} for name in (*plain, "frequency_response", "amplification")} | {
        "metamorphic": mirror,
        "committee": {"models": [spec["model"]]},
        "ood": other,
        "shift": other,
        "site_split": {"site": "site"},
    }


def parts(spec: dict[str, Any], folder: Path) -> Iterator[tuple[str, float]]:
    """Each perturbation at its middle level. The studies and the rest are about the first two of the case's."""
    from proofmark.components.assessment.clean import run_clean
    from proofmark.components.assessment.metric import Metric
    from proofmark.components.assessment.metrics import measure, named, view_of
    from proofmark.components.assessment.stability import mark_stability
    from proofmark.components.assessment.subgroups import by_group, groups_of, per_class
    from proofmark.components.perturbations.perturbation import Perturbation
    from proofmark.components.perturbations.scene import Scene
    from proofmark.components.perturbations.sweep import mark_first_failures, sweep_perturbation
    from proofmark.components.reporting.evidence import write_samples
    from proofmark.components.selection import Selector
    from proofmark.components.studies.bench import Bench
    from proofmark.components.studies.study import Study

    subject, reading = opened(spec | {"metrics": ["auroc"]})
    data, scene = subject.data, Scene(subject.data)
    selector, clean = Selector(subject, scene.constraints), run_clean(subject)
    yield "reading", reading
    yield "clean", clean.seconds
    chosen, conditions = [], [clean]
    for name, method in Perturbation.registered().items():
        if selector.consider(method).usable:
            started, perturbation = perf_counter(), method(severities=(3,))
            swept = sweep_perturbation(perturbation, subject, 0, scene)
            yield f"perturbation {name}", perf_counter() - started
            if name in spec["perturbations"][:2]:
                chosen, conditions = [*chosen, perturbation], conditions + swept
    mark_first_failures(clean, conditions[1:])
    mark_stability(clean, conditions)
    for name, metric in Metric.registered().items():
        if "classification" in metric.needs.problems and name not in _BROUGHT:
            before = view_of(clean)
            yield (
                f"metric {name}",
                seconds(measure, conditions[1], [name], view_of(conditions[1], None, before), before),
            )
    yield "subgroups", seconds(by_group, conditions, data, [named("accuracy")], groups_of(data))
    yield "classes", seconds(per_class, conditions, subject, True)
    yield "samples.parquet", seconds(write_samples, conditions, subject, folder)
    for name, settings in studies_of(spec).items():
        study = Study.named(name).model_validate(settings)
        if not selector.refusal(study):
            bench = Bench(subject, scene, 0, [*conditions], folder, lambda _: data, lambda _: subject, chosen)
            yield f"study {name}", seconds(study.run, bench)


def parts_table(folder: Path, case: str) -> None:
    count = CASES[case][1]
    small, large = (spec_of(folder, case, each) for each in (count, 10 * count))
    warm_up = small | {"data": small["data"] | {"sample": min(count, 200)}}
    found = []
    for spec in (warm_up, small, large):
        with TemporaryDirectory() as scratch:
            found.append(list(parts(spec, Path(scratch))))
    bare = bare_pass(large, 10 * count)
    print(
        f"\n{case}: {count:,} and {10 * count:,} samples. One bare pass of the larger takes {bare:.3f} s.\n"
    )
    print("| Step | Seconds | Ratio | In bare passes |\n" + "|---" * 4 + "|")
    for (name, short), (_, long) in zip(*found[1:], strict=True):
        print(f"| {name} | {short:.3f}, {long:.3f} | {long / short:.1f}x | {long / bare:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the subjects are kept")
    parser.add_argument("work", choices=["runs", "parts"])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    import proofmark  # noqa: F401  First: it switches telemetry off.

    if options.work == "runs":
        runs(options.folder, options.only)
    else:
        for case in (each for each in options.only if "perturbations" in CASES[each][2]):
            parts_table(options.folder, case)


if __name__ == "__main__":
    main()
