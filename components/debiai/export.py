"""Sends runs to DebiAI."""

import json
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from proofmark.components.debiai.tables import SAMPLE, kind_of, plain_name, results_of, samples_of
from proofmark.components.errors import InputError
from proofmark.components.reporting.stored import StoredRun

PATIENCE = 120
"""Seconds, beyond a hundredth of one for each row. The client itself would wait for ever."""


def export(runs: Sequence[StoredRun], url: str, project: str) -> str:
    """Make a new project, and return its name as DebiAI has it.

    The client gets a process and a folder of its own. On import it takes over the logging, overwrites
    `debiai.log` in the working folder, and claims the module name `utils`.
    """
    if find_spec("debiai") is None:
        raise InputError("The export needs the debiai client: pip install 'proofmark[debiai]'.")
    name, samples = plain_name(project), samples_of(runs)
    with TemporaryDirectory() as scratch:
        folder, results, rows = Path(scratch), dict[str, str](), 0
        with (folder / "models.jsonl").open("w") as file:
            for model in results_of(runs):
                results = {column: kind_of(values) for column, values in model["columns"].items()} | results
                rows += len(model["samples"])
                print(json.dumps(model), file=file)
        block = {
            role: [{"name": column, "type": kind_of(values)} for column, values in samples[role].items()]
            for role in ("contexts", "groundTruth")
            if samples[role]
        }
        plan = {
            "url": url,
            "project": name,
            "block": {"name": SAMPLE, **block},
            "samples": {column: values for columns in samples.values() for column, values in columns.items()},
            "results": [{"name": column, "type": kind} for column, kind in results.items()],
        }
        (folder / "plan.json").write_text(json.dumps(plan))
        _upload(folder, url, PATIENCE + rows / 100)
    return name


def _upload(folder: Path, url: str, seconds: float) -> None:
    command = [sys.executable, "-P", str(Path(__file__).with_name("upload.py"))]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise InputError(f"DebiAI at {url} did not finish within {seconds:.0f} seconds.") from None
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or ["The client stopped."])[-1]
        raise InputError(f"The export to DebiAI at {url} failed. {reason}")
