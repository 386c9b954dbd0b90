"""The ways from an ONNX graph to a torch module. Any may fail, so they are tried in turn, and only once."""

import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, partial
from itertools import product
from typing import Any, TypeVar

import torch
from onnx import ModelProto
from torch import Tensor, nn

from proofmark.components.errors import Unsupported
from proofmark.components.models import onnx_edits
from proofmark.components.models.guards import brief
from proofmark.components.models.modules import Adapted
from proofmark.components.models.source import SCORES_ONLY
from proofmark.components.models.straight_through import straight_through

T = TypeVar("T")


def conversions(proto: ModelProto) -> Iterator[tuple[Callable[[], nn.Module], int | None]]:
    """Best first, each with the batch size that it is tied to, if any."""
    for variant, simplify in product(_batch_variants(proto), (True, False)):
        yield partial(_converted, variant, simplify), onnx_edits.batch_size(variant)


def _converted(proto: ModelProto, simplify: bool) -> nn.Module:
    from onnx2pytorch import ConvertModel

    return ConvertModel(onnx_edits.simplified(proto) if simplify else deepcopy(proto)).float()


def differentiable(module: Adapted, x: Tensor) -> Adapted:
    """Frozen and in evaluation mode, once a gradient has passed through it."""
    for weight in module.eval().parameters():  # A TorchScript module has no `requires_grad_`.
        weight.requires_grad_(False)
    module.accept_any_strides(x[:2])
    x = x[:1].clone().requires_grad_()
    torch.autograd.grad(straight_through(module)(x).sum(), x)
    return module


def first_module(attempts: Iterator[Callable[[], nn.Module]]) -> nn.Module:
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.enable_grad():
        return _first_working(attempts, "The model has no usable gradients")


def first_graph(proto: ModelProto, check: Callable[[ModelProto], ModelProto]) -> ModelProto:
    attempts = (partial(check, variant) for variant in _batch_variants(proto))
    return _first_working(attempts, "The model has no graph for the verifier")


def _batch_variants(proto: ModelProto) -> list[ModelProto]:
    size = onnx_edits.batch_size(proto)
    return [onnx_edits.any_batch(proto, size), proto] if size else [proto]


def _first_working(attempts: Iterator[Callable[[], T]], failure: str) -> T:
    errors = []
    for attempt in attempts:
        try:
            return attempt()
        except Exception as error:  # a converter may fail in any way
            errors.append(error)
    reason = next((error for error in errors if isinstance(error, Unsupported)), errors[0])
    raise Unsupported(f"{failure}: {brief(reason)}. {SCORES_ONLY}") from reason


def once(build: Callable[[], T]) -> Callable[[], T]:
    """Cache the result, and also a refusal, which takes as long to reach."""

    @cache
    def outcome() -> Any:
        try:
            return build()
        except Unsupported as refusal:
            return refusal

    def result() -> T:
        if isinstance(outcome(), Unsupported):
            raise outcome()
        return outcome()

    return result
