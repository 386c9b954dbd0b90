"""Gradients through probabilities that float32 has rounded to 0 or 1."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

FLOOR = 2.0**-23
"""Added to a probability before its logarithm, and to its slope, so that the two cancel where it saturates."""


def log(probabilities: Tensor) -> Tensor:
    return (probabilities + FLOOR).abs().clamp(min=FLOOR / 2).log()


def logit(probabilities: Tensor) -> Tensor:
    return log(probabilities) - log(1 - probabilities)


class Unsaturated(TorchFunctionMode):
    """Within it, a sigmoid or softmax gives the same values, but its slope never falls to zero."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        result = function(*args, **kwargs)
        if name not in ("sigmoid", "softmax") or not args or "out" in kwargs:
            return result
        lead = args[0]
        if name == "softmax":
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            if axis is None or lead.shape[axis] < 2:
                return result
            first, second = lead.topk(2, axis).values.split(1, axis)
            lead = lead - second.where(lead == first, first)
        lead = lead.clamp(-1e30, 1e30)  # A masked logit is −∞.
        return result + FLOOR * (lead - lead.detach())
