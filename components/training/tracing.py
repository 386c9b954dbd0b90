"""A torch network as the verifier's graph over the very same weights, so that its bounds can be trained."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from proofmark.components.errors import Unsupported
from proofmark.components.verification.graph.activations import RELU
from proofmark.components.verification.graph.network import Layer, Network
from proofmark.components.verification.graph.operators import Conv, Dense, Diagonal, Operator, Sparse

_SAME_VALUES = {"view", "_unsafe_view", "clone", "alias", "detach", "_to_copy", "squeeze", "unsqueeze"}
_MOVED_VALUES = {"permute", "transpose", "flip", "cat", "constant_pad_nd", "slice", "select"}


class _Calls(TorchDispatchMode):
    """Only notes the operators. Gradients reach their arguments once the pass is over."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any], Any]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator.overloadpacket.__name__, args, kwargs or {}, result))
        return result


def as_graph(network: nn.Module, sample: Tensor) -> Network:
    """`sample` is a batch of one. The network is read in evaluation mode."""
    x = sample.contiguous().clone()
    with _Calls() as noted:
        outputs = network.eval()(x)
    graph = _Graph(
        x, Counter(id(leaf) for call in noted.calls for leaf in tree_leaves(call[1]) if call[0] != "detach")
    )
    for name, args, options, result in noted.calls:
        if name != "zeros_like" and any(id(leaf) in graph.places for leaf in tree_leaves(args)):
            graph.follow(name.removesuffix("_"), args, options, tree_leaves(result)[0])
    last = graph.places[id(outputs)]
    if graph.layers[last].activation is not None:
        last = graph.scaled(outputs, 1.0, 0.0)
    return Network(tuple(graph.layers[: last + 1]))


class _Graph:
    def __init__(self, x: Tensor, readers: Counter[int]) -> None:
        self.readers = readers
        self.layers, self.places = [Layer((), x.new_zeros(x.numel()))], {id(x): 0}

    def follow(self, name: str, args: tuple[Any, ...], options: dict[str, Any], result: Tensor) -> None:
        place: int | None
        if name in _SAME_VALUES:
            place = self.places[id(args[0])]
        elif name in _MOVED_VALUES:
            place = self.moved(partial(getattr(torch.ops.aten, name), **options), args, result)
        else:
            rule = getattr(self, f"_{name.lstrip('_')}", None)
            place = None if rule is None or options else rule(result, *args)
        if place is None:
            raise Unsupported(
                f"Certified training cannot bound the model's operator '{name}'. It takes convolutions, dense "
                "layers, batch norm, ReLU, sums and average pooling, as in our architectures."
            )
        self.places[id(result)] = place

    def add(self, terms: list[tuple[Tensor, Operator]], bias: Any, result: Tensor) -> int:
        sources = tuple((self.places[id(value)], operator) for value, operator in terms)
        self.layers.append(Layer(sources, _flat(bias, result)))
        return len(self.layers) - 1

    def scaled(self, x: Tensor, factor: Any, shift: Any) -> int:
        return self.add([(x, Diagonal(_flat(factor, x)))], shift, x)

    def moved(self, operator: Callable[..., Tensor], args: tuple[Any, ...], result: Tensor) -> int:
        """An operator that only moves values shows where they go when it is given their numbers."""
        moving = {id(one): one for one in tree_leaves(args) if id(one) in self.places}

        def run(change: Callable[[Tensor], Tensor]) -> Tensor:
            return operator(*tree_map_only(Tensor, change, args)).flatten()

        def term(x: Tensor) -> tuple[Tensor, Operator]:
            numbers = torch.arange(1, x.numel() + 1, dtype=torch.float64).reshape(x.shape)
            numbered = run(lambda one: numbers if one is x else numbers.new_zeros(one.shape))
            sources = (numbered - run(lambda one: numbers.new_zeros(one.shape))).long().numpy()
            [rows] = sources.nonzero()
            pattern = csr_array((np.ones(len(rows)), (rows, sources[rows] - 1)), (len(sources), x.numel()))
            return x, Sparse(pattern, x.new_ones(len(rows)))

        bias = run(lambda one: torch.zeros_like(one) if id(one) in moving else one)
        return self.add(list(map(term, moving.values())), bias.reshape(result.shape), result)

    def _relu(self, result: Tensor, x: Tensor) -> int:
        """The activation goes onto its input's layer, unless something else reads that layer's sum."""
        place = self.places[id(x)]
        if not place or self.readers[id(x)] > 1 or list(self.places.values()).count(place) > 1:
            place = self.scaled(x, 1.0, 0.0)
        self.layers[place] = replace(self.layers[place], activation=RELU)
        return place

    def _convolution(
        self, result: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any
    ) -> int | None:
        stride, padding, dilation, transposed, _, groups = how[:6]  # TorchScript adds four.
        if transposed or weight.ndim > 4:
            return None
        lift = 4 - weight.ndim  # A series is an image of height one.

        def pair(values: Sequence[int], unit: int) -> tuple[int, int]:
            return unit if lift else values[0], values[-1]

        shape, ends = (x.shape[1], *pair(x.shape[2:], 1)), pair(padding, 0)
        kernel = weight.unsqueeze(2) if lift else weight
        operator = Conv(kernel, shape, pair(stride, 1), ends + ends, pair(dilation, 1), groups)
        return self.add([(x, operator)], 0.0 if bias is None else _per_channel(bias, result), result)

    def _avg_pool2d(
        self, result: Tensor, x: Tensor, kernel: list[int], stride: Any = (), *how: Any
    ) -> int | None:
        if any(tree_leaves(how[:2])) or any(how[3:]):  # Padding, rounding up, or another divisor.
            return None
        weight = x.new_ones(x.shape[1], 1, *(kernel * 2)[:2])
        how = (stride or kernel, [0], [1], False, None, x.shape[1])
        return self._convolution(result, x, weight / weight[0].sum(), None, *how)

    def _mean(self, result: Tensor, x: Tensor, axes: list[int], *_: Any) -> int | None:
        if sorted(axis % x.ndim for axis in axes) != list(range(2, x.ndim)):
            return None
        places = x[0, 0].numel()
        weight = x.new_full((x.shape[1], 1, 1, places), 1 / places)
        return self.add([(x, Conv(weight, (x.shape[1], 1, places), groups=x.shape[1]))], 0.0, result)

    def _addmm(self, result: Tensor, bias: Any, x: Tensor, weight: Tensor) -> int | None:
        plain = len(x) == 1 and id(weight) not in self.places
        return self.add([(x, Dense(weight.T))], bias, result) if plain else None

    def _mm(self, result: Tensor, x: Tensor, weight: Tensor) -> int | None:
        return self._addmm(result, 0.0, x, weight)

    def _native_batch_norm(self, result: Tensor, x: Tensor, *settings: Any) -> int:
        scale, shift, mean, variance, _, _, eps = settings
        factor = (1.0 if scale is None else scale) * (variance + eps).rsqrt()
        offset = (0.0 if shift is None else shift) - factor * mean
        return self.scaled(x, _per_channel(factor, x), _per_channel(offset, x))

    _cudnn_batch_norm = _native_batch_norm

    def _add(self, result: Tensor, first: Any, second: Any, sign: float = 1.0) -> int | None:
        parts = [(first, 1.0), (second, sign)]
        moving = [(value, factor) for value, factor in parts if id(value) in self.places]
        if any(value.numel() != result.numel() for value, _ in moving):
            return None
        bias = sum(value * factor for value, factor in parts if id(value) not in self.places)
        return self.add([(value, Diagonal(_flat(factor, result))) for value, factor in moving], bias, result)

    def _sub(self, result: Tensor, first: Any, second: Any) -> int | None:
        return self._add(result, first, second, -1.0)

    def _rsub(self, result: Tensor, first: Any, second: Any) -> int | None:
        return self._sub(result, second, first)

    def _mul(self, result: Tensor, first: Any, second: Any) -> int | None:
        x, factor = (first, second) if id(first) in self.places else (second, first)
        return None if id(factor) in self.places or x.shape != result.shape else self.scaled(x, factor, 0.0)

    def _div(self, result: Tensor, x: Any, divisor: Any) -> int | None:
        return None if id(divisor) in self.places else self._mul(result, x, 1 / divisor)


def _flat(values: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=like.dtype, device=like.device).expand(like.shape).flatten()


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))
