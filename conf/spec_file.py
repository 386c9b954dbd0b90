"""Reading and writing specs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from proofmark.components.errors import InputError
from proofmark.components.yaml_files import read_yaml
from proofmark.conf.spec import Spec

SpecSource = str | Path | dict[str, Any]


def load_spec(source: SpecSource) -> Spec:
    """Read a spec file, or a mapping whose relative paths start at the working folder."""
    if isinstance(source, Mapping):
        return _validate(source, Path.cwd(), "spec")
    path = Path(source).expanduser()
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a spec: expected keys such as 'model:' and 'data:'.")
    return _validate({"name": path.stem} | content, path.absolute().parent, str(path))


def save_spec(spec: Spec, path: Path) -> None:
    """Write the spec with absolute paths and every default, so that it repeats the run from anywhere."""
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    content = spec.model_dump(mode="json", exclude_none=True)
    for section in ("model", "data", "constraints"):  # There, an empty entry is the default and only clutter.
        content[section] = {key: value for key, value in content[section].items() if value not in ([], {})}
    yaml.dump(content, path)


def _validate(content: Mapping[str, Any], folder: Path, origin: str) -> Spec:
    try:
        # A heading with nothing under it, as left by commenting its entries out, is an absent section.
        present = {
            key: value for key, value in content.items() if value is not None or key not in Spec.model_fields
        }
        return Spec.model_validate(present, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error.errors()[0])}") from None


def _explain(error: ErrorDetails) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    where = "".join(steps).removeprefix(".").replace("train[0]", "train")
    plain = {
        "missing": "this key is required",
        "tuple_type": "expected a list",
        "model_type": "expected keys and values",
    }
    message = plain.get(error["type"], error["msg"].removeprefix("Value error, "))
    text = f"{where}: {message}" if where else message
    return text if len(text) <= 1500 else f"{text[:300]} … {text[-300:]}"
