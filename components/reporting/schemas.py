"""The JSON Schemas of the stored formats, from the models that write them."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from proofmark.components.comparison.ranking import ComparisonRecord
from proofmark.components.dossier.manifest import Manifest
from proofmark.components.reporting.originals import DataRecord
from proofmark.components.reporting.result import Result
from proofmark.components.verification.records import PropertyRecord

MODELS: dict[str, type[BaseModel]] = {
    "result": Result,
    "data": DataRecord,
    "manifest": Manifest,
    "record": PropertyRecord,
    "compare": ComparisonRecord,
}


class _AsStored(GenerateJsonSchema):
    def float_schema(self, schema: Any) -> dict[str, Any]:
        """JSON has no infinity and no NaN, so they are stored as text. A pattern binds only text."""
        return {"type": ["number", "string"], "pattern": "^(-?Infinity|NaN)$"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(name: str) -> dict[str, Any]:
    schema = MODELS[name].model_json_schema(mode="serialization", schema_generator=_AsStored)
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def write_schemas(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        (folder / f"{name}.schema.json").write_text(json.dumps(schema_of(name), indent=1) + "\n")
