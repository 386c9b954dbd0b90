"""One one-core Dask worker against two, and against no Dask, through the whole `proofmark evaluate` command.

    python benchmarks/scale_out.py DATA [--samples 600]

DATA holds models/cifar10_resnet4b_adv.onnx and cifar10/test.npz. It needs Linux and two idle cores.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

ROWS = {"one process, one core": (None, 1), "one worker, one core": (1, 1), "two workers, two cores": (2, 2)}


def evaluate(spec: dict[str, object], folder: Path, cores: list[int]) -> float:
    """Wall seconds, with the start of Prefect's temporary server and of the cluster."""
    (file := folder.with_suffix(".yaml")).write_text(json.dumps(spec))
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))
    }
    started = perf_counter()
    subprocess.run(
        [Path(sys.executable).with_name("proofmark"), "evaluate", file, "--out", folder],
        env=plain | {"PROOFMARK_HOME": str(folder.parent / "home")},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return perf_counter() - started


def same(first: Path, second: Path) -> bool:
    """Every row of every sample, and every saved example, bit for bit."""

    def examples(folder: Path) -> dict[str, list[bytes]]:
        return {
            file.name: [one.tobytes() for one in np.load(file).values()] for file in folder.glob("examples/*")
        }

    rows, others = (pd.read_parquet(folder / "samples.parquet") for folder in (first, second))
    return rows.equals(others) and examples(first) == examples(second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--samples", type=int, default=600)
    parser.add_argument("--attack", default="autoattack")
    options = parser.parse_args()
    data, cores = options.data.resolve(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    spec = {
        "device": "cpu",
        "model": {"path": str(data / "models" / "cifar10_resnet4b_adv.onnx")},
        "data": {"path": str(data / "cifar10" / "test.npz"), "limit": options.samples},
        "attacks": [{"method": options.attack, "eps": ["2/255", "8/255"]}],
        "perturbations": [{"method": "gaussian_noise", "levels": [0.04, 0.08]}],
    }
    with TemporaryDirectory() as scratch:
        # The first run creates the databases, which no row should pay for.
        evaluate(spec | {"attacks": []}, Path(scratch, "warm"), cores)
        seconds, equal = [], []
        for number, (name, (workers, count)) in enumerate(ROWS.items()):
            folder = Path(scratch, str(number))
            seconds.append(evaluate(spec | {"scale": {"workers": workers}}, folder, cores[:count]))
            equal.append(same(Path(scratch, "0"), folder))
            print(f"{name:24} {seconds[-1]:7.1f} s   same results: {equal[-1]}", flush=True)
    print(
        f"Two workers: {seconds[1] / seconds[2]:.2f}x one worker, {seconds[0] / seconds[2]:.2f}x one process."
    )
    sys.exit(0 if all(equal) else 1)


if __name__ == "__main__":
    main()
