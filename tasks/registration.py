"""The trained model as a version in MLflow's registry."""

import re
from tempfile import mkdtemp

import onnx

from proofmark.components.training.export import MODEL_FILE
from proofmark.components.training.improvement import Registration
from proofmark.conf.training import Materials
from proofmark.tasks.model_registry import registry
from proofmark.tasks.run import Run
from proofmark.tasks.step import step

ALIAS = "robust"
_ARTIFACT = "registered"


@step("registration")
def register_model(run: Run, materials: Materials) -> None:
    from mlflow import MlflowException

    assert run.result.improvement is not None
    doubt = _doubt(run, materials)
    try:
        registered = _register(run, [] if doubt else [ALIAS])
    except MlflowException as error:
        run.result.warnings.append(f"The model is in the run folder, but is not registered: {error.message}")
        return
    run.result.improvement.registered = registered.model_copy(update={"withheld": doubt})


def _doubt(run: Run, materials: Materials) -> str | None:
    """Why the model does not get the alias."""
    spec, result = run.spec, run.result
    assert result.training is not None
    doubts = {
        "The spec has no requirements.": not spec.requirements,
        "Not every requirement is met.": not result.passed,
        "Some requirements are for `verify` to judge.": len(result.requirements) < len(spec.requirements)
        or bool(spec.properties),
        "The model gives only one class.": result.training.kept.collapsed,
        "It was measured on its training data.": materials.tested_on_training_data,
    }
    return next((doubt for doubt, holds in doubts.items() if holds), None)


def _register(run: Run, aliases: list[str]) -> Registration:
    from mlflow import MlflowException
    from mlflow.onnx import save_model

    client, name, run_id = registry(), re.sub(r"[/:@]", "-", run.spec.name), run.tracker.run_id
    folder, model = mkdtemp(dir=run.scratch), onnx.load(run.result.folder / MODEL_FILE)
    save_model(model, folder, pip_requirements=["onnx", "onnxruntime"], save_as_external_data=False)
    client.log_artifacts(run_id, folder, _ARTIFACT)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    source = f"{client.get_run(run_id).info.artifact_uri}/{_ARTIFACT}"
    version = str(client.create_model_version(name, source, run_id).version)
    for alias in aliases:
        client.set_registered_model_alias(name, alias, version)
    return Registration(name=name, version=version, aliases=aliases)
