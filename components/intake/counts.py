"""Whether a model counts by its boxes or gives the count, and the counts to measure it against."""

from dataclasses import replace

import numpy as np

from proofmark.components.errors import InputError
from proofmark.components.intake.detectors import read_detector
from proofmark.components.intake.readings import box_outputs
from proofmark.components.intake.trial import Fitted, Trial
from proofmark.components.judge import Judge
from proofmark.components.models.named import Chosen
from proofmark.components.problems.counting import Counting
from proofmark.components.problems.detection import Detection


def read_counter(trial: Trial) -> Fitted:
    data, first = trial.data, trial.outputs[0]
    if not data.truth and data.labels != "none" and (data.y.shape[1:] != (1,) or (data.y % 1 != 0).any()):
        raise InputError(
            "A count is one whole number for each sample. For other values, set problem: regression."
        )
    values = [name for name, output in first.items() if output.numel() == 1]
    if data.kind == "image" and (not values or (box_outputs(first) and not trial.settings.output_name)):
        fitted = read_detector(trial)
        assert isinstance(fitted.problem, Detection)

        return fitted._replace(problem=Counting(fitted.problem, trial.tolerance))
    head, problem = Chosen(trial.choose(values, ("count",), "the count")), Counting(None, trial.tolerance)
    model = trial.model(head)
    if data.labels == "none":
        counts = [Judge(model, problem).outputs(batch.x).round().clamp(min=0) for batch in data.batches()]
        data = replace(data, y=np.concatenate(counts), labels="predicted")
    data = data if data.labels == "predicted" else replace(data, labels="outputs")
    return Fitted(model, head, data, problem, {"Output": "1 value, rounded to a count"})
