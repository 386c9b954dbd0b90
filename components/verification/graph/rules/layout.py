"""Operators that move, select or pad values."""

from math import prod

import numpy as np
from onnx import TensorProto

from proofmark.components.verification.graph.builder import Affine, Symbol
from proofmark.components.verification.graph.step import Refusal, Step, Value, rule


@rule("Identity", "Dropout")
def _unchanged(step: Step) -> Symbol:
    if step.option("training_mode", False, 2):
        raise Refusal("it is in training mode, so the model is random")
    return step.x


@rule("Cast", "CastLike")
def _cast(step: Step) -> Value:
    x = step.inputs[0]
    like = step.inputs[-1]
    to_float = isinstance(like, Symbol) or like.dtype in (np.float32, np.float64)
    if not to_float or step.option("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise Refusal("it rounds to a type other than float32 or float64")
    return x if isinstance(x, Symbol) else x.astype(np.float32)


@rule("Shape", "Size")
def _measure(step: Step) -> list[np.ndarray]:
    return step.evaluate([step.x.index])


@rule("Flatten")
def _flatten(step: Step) -> Symbol:
    return step.x.at(step.x.index.reshape(prod(step.x.shape[: step.option("axis", 1)]), -1))


@rule("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather", "Split", "Expand", "Tile")
@rule("DepthToSpace", "SpaceToDepth")
def _move(step: Step) -> list[Symbol]:
    return [step.x.at(index) for index in step.evaluate([step.x.index, *step.inputs[1:]])]


@rule("Resize", "Upsample")
def _resize(step: Step) -> Symbol:
    if step.option("mode", "nearest") != "nearest" or "crop" in step.option(
        "coordinate_transformation_mode", ""
    ):
        raise Refusal("only the mode 'nearest' is supported")
    if step.x.index.max() >= 2**24:
        raise Refusal("its input is too large")
    # Where a position falls between two pixels, the reference evaluator and onnxruntime round differently.
    (index,) = step.evaluate([step.x.index.astype(np.float32), *step.inputs[1:]], as_deployed=True)
    return step.x.at(index.astype(int))


@rule("Concat")
def _concatenate(step: Step) -> Symbol:
    shape = np.concatenate([np.empty(part.shape, bool) for part in step.inputs], step.option("axis")).shape
    total, start = Affine({}, np.zeros(prod(shape))), 0
    for part in step.inputs:
        stop = start + part.shape[step.option("axis")]
        places = np.arange(prod(shape)).reshape(shape).take(range(start, stop), step.option("axis"))
        if isinstance(part, Symbol):
            index = np.full(prod(shape), -1)
            index[places] = part.index
            total = step.build.summed(total, step.build.gathered(part.at(index[:, None])).base)
        else:
            total.bias[places] = part
        start = stop
    return Symbol.of(total, shape)


@rule("Pad")
def _pad(step: Step) -> Symbol:
    x, pads = step.x, step.option("pads", position=1)
    before, after = np.zeros((2, len(x.shape)), int)
    axes = list(step.option("axes", range(len(x.shape)), 3))
    before[axes], after[axes] = np.reshape(pads, (2, -1))
    cropped = x.index[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in zip(before, after, strict=True))]
    widths = np.stack([before, after], 1).clip(0)
    if (mode := step.option("mode", "constant")) != "constant" or not widths.any():
        return x.at(np.pad(cropped, widths, mode))
    index = np.pad(cropped + 1, widths) - 1
    filling = (index < 0) * np.asarray(step.option("value", 0.0, 2)).item()
    return step.build.scaled(step.build.gathered(x.at(index[..., None])), 1.0, filling)
