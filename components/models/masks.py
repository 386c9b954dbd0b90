"""A segmenter's output as logits for every pixel."""

from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor

from proofmark.components.errors import Unsupported
from proofmark.components.models import onnx_edits, unsaturated
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.named import Head, Outputs

Values = Literal["logits", "sigmoids", "probabilities", "labels"]


@dataclass(frozen=True)
class Maps:
    """How a segmenter gives its answer."""

    name: str
    planes: int
    size: tuple[int, int]
    planes_last: bool = False
    values: Values = "logits"
    """Sigmoids are a probability for each class on its own. They rank the classes as logits do."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.planes) if self.planes_last else (self.planes, *self.size)


class MaskHead(Head):
    """Gives flat (N, classes, height, width) logits."""

    def __init__(self, maps: Maps, classes: int, size: tuple[int, ...]) -> None:
        super().__init__()
        self.maps, self.classes, self.size = maps, classes, size
        self.saturates = maps.values in ("sigmoids", "probabilities")

    def forward(self, outputs: Outputs) -> Tensor:
        maps = self.maps
        planes = outputs[maps.name].float().reshape(-1, *maps.shape)
        planes = planes.permute(0, 3, 1, 2) if maps.planes_last else planes
        if maps.values == "labels":
            planes = -(planes - torch.arange(self.classes, device=planes.device)[:, None, None]).abs()
            planes = planes.where((planes == 0).any(1, keepdim=True), torch.nan).clamp(min=-1)
        if maps.size != self.size:
            planes = torch.nn.functional.interpolate(planes, self.size, mode="bilinear")
        if maps.values == "probabilities":
            planes = (unsaturated.logit if maps.planes == 1 else unsaturated.log)(planes)
        if planes.shape[1] == 1:
            planes = torch.cat([torch.zeros_like(planes), planes], 1)
        return planes.flatten(1)

    def compare(self, found: Tensor, expected: Tensor, what: str) -> None:
        if self.maps.values == "probabilities" and found.shape == expected.shape:
            found, expected = (each.unflatten(1, (self.classes, -1)).softmax(1) for each in (found, expected))
        require_agreement(found.flatten(1), expected.flatten(1), what)

    def graph(self, proto: ModelProto, adapter: Adapter) -> ModelProto:
        maps, names = self.maps, [output.name for output in proto.graph.output]
        if maps.values == "labels" or maps.size != self.size:
            raise Unsupported("A proof needs a score for each class at every pixel of the image")
        core = onnx_edits.ending_at(proto, maps.name if maps.name in names else names[0])
        steps: list[onnx_edits.Step] = [("Reshape", np.array([-1, *maps.shape], np.int64), {})]
        if maps.planes_last:
            steps.append(("Transpose", None, {"perm": (0, 3, 1, 2)}))
        activation, before = onnx_edits.final_activation(core)
        if maps.values == "probabilities" and activation in (None, "log_softmax"):
            raise Unsupported(
                "Its probabilities come from no last softmax or sigmoid. Export its logits or, if it has "
                "a plane for each class, set model.output: logits"
            )
        if maps.values == "probabilities":
            core = onnx_edits.ending_at(core, before)
        if maps.planes == 1:
            steps.append(("Conv", np.array([0, 1], np.float32).reshape(2, 1, 1, 1), {"kernel_shape": [1, 1]}))
        outputs = self.classes * prod(self.size)
        steps.append(("Reshape", np.array([-1, outputs], np.int64), {}))
        return onnx_edits.wrapped(core, adapter.shape, adapter.steps(), steps, outputs)
