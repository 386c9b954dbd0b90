import json
from pathlib import Path

import jsonschema
import pytest
from evidence_kit import FORMAT_1, interval_property, make_run, records_of, threshold_spec

from proofmark.components.reporting.schemas import MODELS, schema_of
from proofmark.components.reporting.stored import read_spec
from proofmark.flows.compare import compare
from proofmark.flows.replay import replay

PUBLISHED = Path(__file__).parents[2] / "docs" / "schemas"


def read(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def validate(content, name):
    jsonschema.Draft202012Validator(schema_of(name)).validate(content)


def validate_dossier(folder):
    manifest = read(folder / "dossier/manifest.json")
    validate(manifest, "manifest")
    validate(read(folder / "dossier/centres/data.json"), "data")
    for number, _ in enumerate(manifest["goals"], 1):
        validate(records_of(folder, number)[-1], "record")


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schemas_name_every_key(name):
    """Refresh them with `proofmark formats docs/schemas`."""
    ours, published = (
        {title: set(part.get("properties", ())) for title, part in (schema["$defs"] | {"": schema}).items()}
        for schema in (schema_of(name), read(PUBLISHED / f"{name}.schema.json"))
    )
    assert ours == published


def test_what_is_written_fits_its_schema(tmp_path):
    spec = threshold_spec(tmp_path, x=[[0.9]], y=[0]) | {
        "attacks": [{"method": "pgd", "eps": 0.1, "steps": 2}],
        "metrics": ["accuracy", "nll"],
        "certificates": [{"method": "crown", "eps": 0.5}],
        "properties": [interval_property(tmp_path / "p.vnnlib", 0.4)],
    }
    folder = make_run(spec, tmp_path / "run").folder
    result = read(folder / "result.json")
    assert "Infinity" in result["baseline"][1]["ci"]
    validate(result, "result")
    validate_dossier(folder)
    compare([folder, folder], tmp_path / "out")
    validate(read(tmp_path / "out/compare.json"), "compare")
    result["measurements"][0]["value"] = "high"
    with pytest.raises(jsonschema.ValidationError):
        validate(result, "result")


@pytest.mark.parametrize("name", ["evaluate", "verify", "improve", "dossier"])
def test_every_folder_of_format_1_fits_the_schema(name):
    validate(read(FORMAT_1 / name / "result.json"), "result")


def test_the_first_dossier_of_format_1_still_opens():
    validate_dossier(folder := FORMAT_1 / "dossier")
    found = replay(folder, prove=True, inputs=FORMAT_1 / "inputs")
    assert found.passed and not found.unchecked and found.checked["proofs repeated"] > 1
    assert compare([folder, FORMAT_1 / "verify"]).comparison.differences[1].change == 0


def test_a_saved_spec_may_be_larger_than_a_written_one(tmp_path):
    (tmp_path / "spec.yaml").write_text(f"# {'.' * 2**20}\nseed: 1")
    assert read_spec(tmp_path) == {"seed": 1}
