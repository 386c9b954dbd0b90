"""Measure, prove and improve the robustness of machine-learning models."""

import os
from importlib import import_module
from typing import Any

from proofmark.components.errors import InputError

# These libraries read their switches on import, so they are set before anything else loads.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}.items():
    os.environ.setdefault(_name, _value)

__all__ = ["InputError", "audit", "evaluate", "improve", "verify"]


def __getattr__(name: str) -> Any:
    """The flows load on first use, because they import Prefect and torch."""
    if name not in __all__:
        raise AttributeError(f"module 'proofmark' has no attribute '{name}'")
    return getattr(import_module(f"proofmark.flows.{name}"), name)
