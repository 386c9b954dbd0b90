"""The `improve` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.conclusion import conclude
from proofmark.tasks.contenders import measure_before, train_and_measure
from proofmark.tasks.debiai import export_to_debiai
from proofmark.tasks.registration import register_model
from proofmark.tasks.reporting import visualise
from proofmark.tasks.run import open_run
from proofmark.tasks.training import gather_materials


@flow
def improve(
    spec: SpecSource,
    out: str | Path | None = None,
    trust_code: bool = False,
    model: Any = None,
    data: Any = None,
    train_data: Any = None,
) -> Result:
    """Can we make it stronger? Trains a model with each method, and compares it with the model before.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow plugins, and model formats that can run code.
        model: From Python only: a torch module to start from, in place of `model.path`.
        data: From Python only: a torch dataset or an (x, y) pair, in place of `data.path`.
        train_data: The same, in place of `train.data.path`.
    """
    with trusting(trust_code), open_run("improve", spec, out) as run:
        materials = gather_materials(run, trust_code, model, data, train_data)
        entries = [train_and_measure(run, trainer, materials, trust_code) for trainer in run.spec.train]
        before = measure_before(run, materials, entries, trust_code, model, data)
        chosen = conclude(run, before, entries)
        if "registry" in run.spec.exports:
            register_model(run, materials)
        export_to_debiai(run)
        visualise(run, chosen.subject, chosen.conditions)
    return run.result
