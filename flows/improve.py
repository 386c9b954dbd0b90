"""The `improve` flow."""

from pathlib import Path
from typing import Any

from proofmark.components.plugins import trusting
from proofmark.components.reporting.result import Result
from proofmark.conf.spec_file import SpecSource
from proofmark.flows.definition import flow
from proofmark.tasks.intake import check_format, load_model, prepare_data, select_methods
from proofmark.tasks.reporting import assess, visualise
from proofmark.tasks.run import open_run
from proofmark.tasks.sweeps import sweep_all
from proofmark.tasks.training import check_start, export_model, train_network


@flow
def improve(
    spec: SpecSource, out: str | Path | None = None, trust_code: bool = False, model: Any = None
) -> Result:
    """Can we make it stronger? Trains a model, exports it to ONNX and evaluates the export.

    Args:
        spec: The spec file, or its content.
        out: The run folder, which must be new. The default is under PROOFMARK_HOME.
        trust_code: Allow plugins, and model formats that can run code.
        model: From Python only: a torch module to start from, in place of `model.path`.
    """
    with trusting(trust_code), open_run("improve", spec, out) as run:
        trainer = run.spec.train
        assert trainer is not None
        source = None if trainer.architecture else load_model(run, trust_code, model)
        training_data = prepare_data(run, trainer.data, source, role="training_data")
        test_data = prepare_data(run, run.spec.data, source, like=training_data)
        if source is not None:
            test_data = check_format(run, source, test_data).data
        start, network = check_start(run, source, training_data)
        select_methods(run, start, [trainer, *run.spec.sweeps])
        subject = export_model(run, train_network(run, trainer, network, start), test_data)
        conditions = sweep_all(run, subject)
        assess(run, subject, conditions, ("attack", "perturbation"))
        visualise(run, subject, conditions)
    return run.result
