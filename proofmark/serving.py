"""Defences to deploy: the safeguard that a run fitted, and the smoothed model that it certified."""

from pathlib import Path

from proofmark.components.data.dataset import Dataset
from proofmark.components.defences.detectors import Scores
from proofmark.components.defences.safeguard import Answer, Safeguard
from proofmark.components.defences.smoothed import Smoothed
from proofmark.components.intake.format_check import check_formats
from proofmark.components.models.load import open_model
from proofmark.components.models.settings import ModelSettings
from proofmark.components.plugins import trusting
from proofmark.components.settings import ProblemKind
from proofmark.conf.spec_file import load_spec

__all__ = ["Answer", "Safeguard", "Smoothed", "load_safeguard"]


def load_safeguard(path: str | Path, model: object = None, trust_code: bool = False) -> Safeguard:
    """The model behind the detectors and thresholds that the study `safeguard` saved.

    Args:
        path: The `.npz` file, in its run folder.
        model: The model's file if it has moved, or the module or function that the flow was given.
        trust_code: Allow model formats that can run code.
    """
    path = Path(path).expanduser()

    def opened(samples: Dataset, problem: ProblemKind) -> Scores:
        settings = _settings(path.parent, samples)
        is_file = isinstance(model, str | Path)
        if isinstance(model, str | Path):
            settings = settings.model_copy(update={"path": Path(model).expanduser()})
        source = open_model(settings, trust_code=trust_code, given=None if is_file else model)
        subject, _ = check_formats(source, settings, samples, problem=problem, tolerance=None, device="cpu")
        return subject.judge.outputs

    with trusting(trust_code):
        return Safeguard.load(path, opened)


def _settings(folder: Path, samples: Dataset) -> ModelSettings:
    """Of the model that `improve` left in the folder, or else of the spec's."""
    if (trained := folder / "model.onnx").exists():
        return ModelSettings(path=trained, input_range=samples.input_range, layout="channels_first")
    return load_spec(folder / "spec.yaml").model
