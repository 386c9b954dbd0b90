"""What data alone tells of its problem, for a model that is yet to be trained."""

from proofmark.components.data.dataset import Dataset
from proofmark.components.settings import ProblemKind

_BY_TRUTH: dict[str, ProblemKind] = {"masks": "segmentation", "boxes": "detection", "matches": "similarity"}


def problem_of(data: Dataset) -> ProblemKind:
    if data.truth:
        return _BY_TRUTH[data.truth.form]
    return "regression" if data.y.dtype.kind == "f" else "classification"


def output_shape(data: Dataset) -> tuple[int, ...]:
    """What a network must give for one sample. The first size is the number of classes or values."""
    problem = problem_of(data)
    if problem == "regression":
        return data.y.shape[1:]
    if problem == "segmentation":
        return len(data.classes), *data.shape[1:]
    return (max(len(data.classes), int(data.y.max()) + 1, 2),)
