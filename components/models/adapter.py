"""From the data's batches to the model's input: colour order, normalisation and layout."""

from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from proofmark.components.errors import InputError
from proofmark.components.models.onnx_edits import Step
from proofmark.components.models.settings import Normalize


class Adapter(nn.Module):
    """Takes samples of `shape`, whose channels come first, and gives samples of `target`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        target: tuple[int, ...],
        channels_last: bool = False,
        bgr: bool = False,
        normalize: Normalize | None = None,
    ) -> None:
        super().__init__()
        self.shape, self.target, self.bgr, self.normalize = shape, target, bgr, normalize
        self.order = (0, *range(2, len(shape) + 1), 1) if channels_last and len(shape) > 1 else None
        self.reshapes = target != ((*shape[1:], shape[0]) if self.order else shape)
        if bgr and (len(shape), shape[0]) != (3, 3):
            raise InputError("model.channel_order: bgr needs images with three channels.")
        for name, values in (normalize or Normalize()).model_dump().items():
            if len(values) not in (1, shape[0]):
                raise InputError(
                    f"model.normalize.{name} has {len(values)} values, but the data has {shape[0]} "
                    f"{'channel' if len(shape) > 1 else 'feature'}(s). Give one value, or one for each."
                )
            in_data_order = torch.tensor(values[::-1] if bgr else values, dtype=torch.float32)
            self.register_buffer(name, in_data_order.reshape(1, -1, *[1] * (len(shape) - 1)))

    @property
    def normalisation(self) -> tuple[Tensor, Tensor] | None:
        return (self.mean[0], self.std[0]) if self.normalize else None

    def forward(self, x: Tensor) -> Tensor:
        return self.arrange((x - self.mean) / self.std if self.normalize else x)

    def arrange(self, x: Tensor) -> Tensor:
        x = x.flip(1) if self.bgr else x
        x = x.permute(self.order) if self.order else x
        return x.reshape(-1, *self.target) if self.reshapes else x

    def steps(self) -> list[Step]:
        """The same function in ONNX."""
        steps: list[Step] = []
        if self.normalize:
            steps += [("Sub", self.mean.numpy(), {}), ("Div", self.std.numpy(), {})]
        if self.bgr:
            steps.append(("Conv", np.eye(3, dtype=np.float32)[::-1, :, None, None], {"kernel_shape": [1, 1]}))
        if self.order:
            steps.append(("Transpose", None, {"perm": self.order}))
        if self.reshapes:
            assert prod(self.target) == prod(self.shape)
            steps.append(("Reshape", np.array([-1, *self.target], np.int64), {}))
        return steps
