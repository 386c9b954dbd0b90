"""Runs a VNN-COMP list of instances."""

import csv
import logging
from collections import Counter
from math import inf, isfinite
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import torch

from proofmark.components.errors import InputError
from proofmark.components.models.onnx_runtime import read_onnx
from proofmark.components.progress import progress
from proofmark.components.text_files import read_text
from proofmark.components.verification.deadline import Deadline
from proofmark.components.verification.methods.auto import Auto
from proofmark.components.verification.properties import Instance
from proofmark.components.verification.records import Counterexample
from proofmark.components.verification.solvers.circuit import load_kernel
from proofmark.components.verification.vnnlib import read_vnnlib

_MOST_BYTES = 2**22
_log = logging.getLogger(__name__)


class Result(NamedTuple):
    verdict: str
    seconds: float
    """With reading the two files."""
    solve_seconds: float = 0.0
    """Without reading them, converting the graph and starting onnxruntime."""
    counterexample: Counterexample | None = None
    log: tuple[str, ...] = ()


def run_instance(onnx: Path, vnnlib: Path, timeout: float) -> Result:
    """Decide one instance. Whatever goes wrong is the verdict `error`, so that a list runs on."""
    load_kernel()
    began, deadline = perf_counter(), Deadline.after(timeout)
    try:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        instance = Instance.of(read_vnnlib(vnnlib), read_onnx(onnx), None, device)
        loaded = perf_counter()
        outcome, log = instance.decide(Auto(), deadline)
    except Exception as error:
        _log.error("%s, %s: %s", onnx.name, vnnlib.name, error, exc_info=not isinstance(error, InputError))
        return Result("error", perf_counter() - began)
    return Result(
        outcome.verdict, perf_counter() - began, perf_counter() - loaded, outcome.witness, tuple(log)
    )


def run_instances(instances: Path, out: Path, cap: float | None) -> Counter[str]:
    """Write a row of `out` for each instance, and each counterexample into a folder beside it."""
    if cap is not None and not cap > 0:
        raise InputError(f"The cap must be a positive number of seconds, not {cap}.")
    rows = _read_list(instances)
    inputs = {instances, *(instances.parent / name for row in rows for name in row[:2])}
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input. Choose another file for the results.")
    folder, counts = out.with_name(f"{out.stem}-counterexamples"), Counter[str]()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        file = out.open("w", newline="", buffering=1)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}.") from error
    for stale in folder.glob("*.counterexample"):
        stale.unlink()
    with file, progress("Verifying", len(rows)) as advance:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["onnx", "vnnlib", "verdict", "seconds"])
        for number, (onnx, vnnlib, timeout) in enumerate(rows, 1):
            files = _located(instances.parent / onnx), _located(instances.parent / vnnlib)
            result = run_instance(*files, min(timeout, cap or inf))
            if result.counterexample is not None:
                _write_counterexample(
                    folder / f"{number}_{_stem(onnx)}_{_stem(vnnlib)}.counterexample", result.counterexample
                )
            writer.writerow([onnx, vnnlib, result.verdict, f"{result.seconds:.4f}"])
            counts[result.verdict] += 1
            advance(1)
    return counts


def _read_list(path: Path) -> list[tuple[str, str, float]]:
    try:
        table = list(csv.reader(read_text(path, _MOST_BYTES)[0].split("\n"), skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not a readable list of instances: {error}") from error
    lines = [
        (line, [cell.strip() for cell in row]) for line, row in enumerate(table, 1) if "".join(row).strip()
    ]
    if lines and not any("." in cell for cell in lines[0][1][:2]) and _seconds(lines[0][1]) is None:
        del lines[0]
    rows = []
    for line, row in lines:
        if (seconds := _seconds(row)) is None:
            raise InputError(
                f"{path}, line {line}: expected an ONNX file, a VNN-LIB file and a timeout in seconds."
            )
        rows.append((row[0], row[1], seconds))
    if not rows:
        raise InputError(f"{path} lists no instances.")
    return rows


def _located(path: Path) -> Path:
    """The competition's lists name the plain file also where its repository holds the gzipped one."""
    packed = path.with_name(f"{path.name}.gz")
    return packed if not path.exists() and packed.exists() else path


def _seconds(row: list[str]) -> float | None:
    try:
        seconds = float(row[2])
    except (IndexError, ValueError):
        return None
    return seconds if isfinite(seconds) and seconds > 0 else None


def _stem(name: str) -> str:
    return Path(name.removesuffix(".gz")).stem[:100]


def _write_counterexample(path: Path, example: Counterexample) -> None:
    values = {"X": example.input or [], "Y": example.replayed_output or []}
    pairs = [f"({letter}_{at} {value!r})" for letter, part in values.items() for at, value in enumerate(part)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("sat\n(" + "\n ".join(pairs) + ")\n")
