"""The code that a spec names, loaded before the rest of the spec is read."""

from typing import Any

from pydantic import ValidationInfo

from proofmark.components.plugins import anchored, load, resolve
from proofmark.components.registry import Method

_SECTIONS = ("attacks", "perturbations", "metrics", "studies", "certificates", "train", "requirements")
_NAMING = ("attacks", "perturbations", "metrics", "studies", "perturbation", "method", "metric")
"""The keys under which a string is a method's name."""


def with_plugins(content: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """Load `plugins`, and put each method that is named as `file.py:Class` under its registered name."""
    listed = content.get("plugins", [])
    listed = listed if isinstance(listed, list | tuple) else [listed]
    if not all(isinstance(place, str) for place in listed):
        raise ValueError("plugins lists .py files and names of modules")
    places = [anchored(place, info) for place in listed]
    for place in places:
        load(place)

    def renamed(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: renamed(entry, name) for name, entry in value.items()}
        if isinstance(value, list | tuple):
            return [renamed(entry, key) for entry in value]
        if not (isinstance(value, str) and key in _NAMING and ".py:" in value):
            return value
        file, _, name = value.rpartition(":")
        places.append(anchored(file, info))
        return _registered_name(resolve(f"{places[-1]}:{name}"), value)

    sections = {key: renamed(content[key], key) for key in _SECTIONS if key in content}
    return content | sections | {"plugins": list(dict.fromkeys(places))}


def _registered_name(found: Any, reference: str) -> str:
    if isinstance(found, type) and issubclass(found, Method):
        name = found.model_fields["method"].default
        if found.registered().get(name) is found:
            return str(name)
    raise ValueError(
        f"{reference} is not a method. Subclass Perturbation, Metric, Study, Attack or Trainer, "
        'and give it a name of its own, as in `method: str = "mine"`'
    )
