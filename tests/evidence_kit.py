"""Small models and run folders, made from the flows' own steps but without their servers."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from known_models import FIVE_X, FIVE_Y
from onnx import TensorProto, helper, numpy_helper

from proofmark.components.assessment.clean import run_clean
from proofmark.components.attacks.sweep import sweep_attack
from proofmark.components.attacks.worst import worst_cases
from proofmark.components.models.load import open_model
from proofmark.components.perturbations.sweep import sweep_perturbation
from proofmark.components.reporting.hashes import hash_files
from proofmark.components.reporting.result import Result, write_result
from proofmark.components.verification.properties import check_property
from proofmark.conf.fitting import recording
from proofmark.conf.intake import data_of, subject_of
from proofmark.conf.spec_file import load_spec, save_spec
from proofmark.tasks.dossier import write_dossier
from proofmark.tasks.reporting import assess

FORMAT_1 = Path(__file__).parent / "evidence" / "format_1"


def linear_model(path, weights, bias, shape=None):
    weights = np.float32(weights)
    tensors = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.float32(bias), "b")]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *(shape or weights.shape[:1])])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", weights.shape[1]])
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "linear", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return str(path)


def threshold_spec(folder, cut=0.5, x=FIVE_X, y=FIVE_Y, **arrays):
    """Class 0 above the cut."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", x=np.float32(x), y=y, **arrays)
    return {
        "model": {"path": linear_model(folder / "model.onnx", [[1, -1]], [-cut, cut]), "input_range": [0, 1]},
        "data": {"path": str(folder / "data.npz")},
    }


def interval_property(path, low, high=0.8, bad="(<= Y_0 Y_1)"):
    declared = "".join(f"(declare-const {one} Real)\n" for one in ("X_0", "Y_0", "Y_1"))
    path.write_text(f"{declared}(assert (>= X_0 {low}))\n(assert (<= X_0 {high}))\n(assert {bad})\n")
    return {"vnnlib": str(path), "method": "crown"}


def make_run(content, folder, answers=lambda records: records, trust_code=False):
    """Runs all that the spec lists. `answers` may stand in for a faulty verifier."""
    spec = load_spec(content)
    folder.mkdir(parents=True)
    result = Result(flow="audit", name=spec.name, mlflow_run_id="0123456789abcdef", folder=folder)
    run, source = SimpleNamespace(spec=spec, result=result), open_model(spec.model, trust_code=trust_code)
    result.inputs = hash_files("model", source.files) + hash_files(
        "property", [one.vnnlib for one in spec.properties]
    )
    subject, conditions = None, []
    if spec.data.path:
        subject, result.findings = subject_of(spec, source, data_of(spec, spec.data, source))
        result.inputs += hash_files("data", subject.data.files)
        conditions = _conditions(spec, recording(spec, subject))
    records = answers([check_property(one, source.onnx(), source.run) for one in spec.properties])
    write_dossier.fn(run, [(one, source) for one in spec.properties], records, subject, conditions)
    assess.fn(run, subject, conditions, ("attack", "perturbation", "certificate"))
    save_spec(spec, folder / "spec.yaml")
    write_result(result)
    return result


def _conditions(spec, subject):
    clean, domain = run_clean(subject), spec.constraints.domain(subject.data)
    attacks = [each for one in spec.all_attacks for each in sweep_attack(one, subject, domain, spec.seed)]
    disturbed = [
        each for one in spec.perturbations or () for each in sweep_perturbation(one, subject, spec.seed)
    ]
    certified = [each for one in spec.certificates for each in one.certify(subject, domain)]
    return [clean, *attacks, *worst_cases(clean, attacks), *disturbed, *certified]


def copy_of(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "copy"))


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def records_of(folder, goal):
    [path] = (folder / "dossier" / "records").glob(f"{goal:03}-*")
    return [json.loads(line) for line in path.read_text().splitlines()]
