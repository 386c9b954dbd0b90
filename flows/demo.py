"""A tour on scikit-learn's bundled digits: train a plain and a hardened model, attack both, verify both."""

from pathlib import Path

import numpy as np

from proofmark.components.assessment.bracket import check_bracket
from proofmark.components.reporting.folder import refuse_occupied
from proofmark.components.reporting.result import Result
from proofmark.conf.spec_file import load_spec, save_spec
from proofmark.flows.improve import improve
from proofmark.flows.verify import verify

TRAINERS = {"plain": "vanilla", "hardened": "pgd"}
BUDGETS = [0.025, 0.05, 0.1, 0.15]
TEST_SAMPLES = 200


def demo(folder: Path) -> dict[str, list[Result]]:
    """Each model's `improve` and `verify` results. The data and the specs stay in `folder`, ready to edit."""
    refuse_occupied(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _save_digits(folder)
    results = {}
    for name, method in TRAINERS.items():
        spec = _save_demo_spec(folder, name, method)
        results[name] = [improve(spec, folder / name), verify(spec, folder / f"{name}-verified")]
        check_bracket(*(result.folder for result in results[name]))
    return results


def _save_digits(folder: Path) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    for name, rows in (("test", order[:TEST_SAMPLES]), ("train", order[TEST_SAMPLES:])):
        np.savez(
            folder / f"{name}.npz",
            x=(digits.images[rows, None] / 16).astype(np.float32),
            y=digits.target[rows],
        )


def _save_demo_spec(folder: Path, name: str, method: str) -> Path:
    content = {
        "name": f"digits-{name}",
        "model": {"path": folder / name / "model.onnx", "input_range": [0, 1]},
        "data": {"path": folder / "test.npz"},
        "train": {
            "method": method,
            "architecture": {"method": "convnet", "width": 8, "hidden": 32},
            "data": {"path": folder / "train.npz"},
            "eps": 0.15,
            "epochs": 30,
            "learning_rate": 0.01,
        },
        "attacks": [{"method": "pgd", "eps": BUDGETS}],
        "perturbations": [{"method": "gaussian_noise", "levels": [0.1, 0.2, 0.3]}],
        "certificates": [{"method": "crown", "eps": BUDGETS}],
    }
    save_spec(load_spec(content), folder / f"{name}.yaml")
    return folder / f"{name}.yaml"
