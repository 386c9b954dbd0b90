"""Models that a spec names as `models:/name@alias`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from proofmark.components.errors import InputError
from proofmark.components.models.settings import ModelSettings
from proofmark.tasks.tracking import tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient


def registry() -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI", tracking_uri()))


def fetch_registered(settings: ModelSettings, into: Path) -> ModelSettings:
    """The same settings with a registry address replaced by its download. An alias is looked up afresh."""
    if not str(settings.path).startswith("models:/"):
        return settings
    from mlflow import MlflowException, artifacts

    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    client = registry()
    address = re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/(\d+))", str(settings.path))
    if address is None:
        raise InputError(f"Write {settings.path} as models:/name@alias or models:/name/version.")
    name, alias, version = address.groups()
    try:
        # MLflow's own resolver of these addresses reads its global store, not ours.
        version = version or client.get_model_version_by_alias(name, alias).version
        location = client.get_model_version_download_uri(name, version)
        folder = artifacts.download_artifacts(location, dst_path=str(into), tracking_uri=tracking_uri())
    except MlflowException as error:
        raise InputError(f"Cannot fetch {settings.path} from the MLflow registry: {error.message}") from error
    return settings.model_copy(update={"path": Path(folder)})
