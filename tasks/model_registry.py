"""Models that a spec names as `models:/name@alias`."""

import os
from pathlib import Path

from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.tasks.tracking import tracking_uri


def fetch_registered(settings: ModelSettings, into: Path) -> ModelSettings:
    """The same settings with a registry address replaced by its download. An alias is looked up afresh."""
    if not str(settings.path).startswith("models:/"):
        return settings
    import mlflow.artifacts

    store = tracking_uri()
    registry = os.environ.get("MLFLOW_REGISTRY_URI", store)
    try:
        folder = mlflow.artifacts.download_artifacts(
            str(settings.path), dst_path=str(into), tracking_uri=store, registry_uri=registry
        )
    except mlflow.MlflowException as error:
        raise InputError(f"Cannot fetch {settings.path} from the MLflow registry: {error.message}") from error
    return settings.model_copy(update={"path": Path(folder)})
