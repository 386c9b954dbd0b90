"""A backward pass for steps that have no useful gradient (BPDA; Athalye et al., 2018)."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign"}
_FIRST_LAYERS = {"conv1d", "conv2d", "linear", "matmul"}


class _StraightThrough(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x, self.bridged = x, False
        self.before_softmax: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first = getattr(function, "__name__", "").rstrip("_"), args[0] if args else None
        if not isinstance(first, Tensor):
            return function(*args, **(kwargs or {}))
        if (
            name in _FIRST_LAYERS
            and not first.requires_grad
            and not self.bridged
            and first.shape == self.x.shape
        ):
            # The input left the graph on its way here, as through a JPEG codec.
            self.bridged, args = True, (first + (self.x - self.x.detach()), *args[1:])
        if name == "softmax":
            self.before_softmax = first
        if name in _STEPS and first.requires_grad:
            return function(first.detach().clone(), *args[1:], **(kwargs or {})) + (first - first.detach())
        return function(*args, **(kwargs or {}))


def straight_through(network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The same decisions, with rounding and detached preprocessing treated as the identity going backwards.

    It also stops before a last softmax, which may have saturated.
    """

    def forward(x: Tensor) -> Tensor:
        with _StraightThrough(x) as mode:
            outputs = network(x)
        logits = mode.before_softmax
        same = (
            logits is not None and logits.shape == outputs.shape and logits.argmax(1).equal(outputs.argmax(1))
        )
        return logits if logits is not None and same else outputs

    return forward
