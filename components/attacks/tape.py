"""A model recorded as a flat list of operators, which can be rewritten to run faster on input gradients."""

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any, cast
from weakref import finalize

import torch
from torch import Tensor, fx
from torch.overrides import BaseTorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from proofmark.components.attacks.rewrites import aten, constant, rewrite

Network = Callable[[Tensor], Tensor]


class _Recorder(TorchDispatchMode):
    """Records what depends on the input. All else, such as shape arithmetic, becomes a constant."""

    def __init__(self, x: Tensor, portable: bool) -> None:
        super().__init__()
        self.graph, self._portable = fx.Graph(), portable
        self._nodes = WeakTensorKeyDictionary()
        self._track(x, self.graph.placeholder("x"))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator is aten.as_strided_.default:  # Pooling's change of strides, which names the batch size.
            return result
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if any(each in self._nodes for each in tensors):
            if any(each is result and each not in self._nodes for each in tensors):
                raise ValueError("The model writes into a tensor that a recording would hold as a constant.")
            if not (self._portable or torch.is_grad_enabled()):  # As in an autograd function.
                raise ValueError("The model sets a gradient of its own, which a recording would lose.")
            if _may_vary_in_shape(operator, args):
                raise ValueError(
                    "The model's shapes depend on its input, so one recording does not describe it."
                )
            args, kwargs = tree_map_only(Tensor, self.node, (args, kwargs or {}))
            if operator in (aten.view.default, aten._unsafe_view.default):
                operator, args = aten.reshape.default, (args[0], [-1, *result.shape[1:]])
            self._track(result, self.graph.call_function(operator, args, kwargs))
        return result

    def node(self, tensor: Tensor) -> fx.Node:
        return self._nodes.get(tensor) or constant(self.graph, tensor)

    def _track(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            self._nodes[result] = node
            node.meta.update(shape=result.shape, dtype=result.dtype)
        elif isinstance(result, tuple | list):
            for number, part in enumerate(result):
                self._track(part, self.graph.call_function(getitem, (node, number)))
        else:
            raise ValueError("The model branches on its input, so one recording does not describe it.")


def _may_vary_in_shape(operator: Any, args: Any) -> bool:
    """As when a detector keeps its confident boxes. Other libraries' operators, such as NMS, do not say."""
    if operator is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return operator.namespace != "aten" or torch.Tag.dynamic_output_shape in operator.tags


def _trusts_a_constant(node: fx.Node) -> bool:
    """Fused kernels check no sizes, so a larger batch would read beyond a constant state, query or key."""
    name = str(node.target)
    return "rnn" in name or (
        "scaled_dot_product" in name and any(each.op == "get_attr" for each in cast(Any, node.args[:3]))
    )


def _require_size(x: Tensor, size: int) -> None:
    if len(x) != size:
        raise ValueError("The recording fits only one batch size.")


def record(network: Network, x: Tensor, *, portable: bool = False) -> fx.GraphModule:
    """The network as it ran on `x`. Compare it with the original, on other samples, before use.

    A portable one holds only torch's own operators, as exporters want, and need not have the network's gradient.
    """
    recorder = _Recorder(x := x.detach(), portable)
    # The idle mode keeps attention off its path for inference, which has no gradient.
    with torch.set_grad_enabled(not portable), BaseTorchFunctionMode(), recorder:
        outputs = network(x)
    graph = recorder.graph
    graph.output(recorder.node(outputs))
    # Dropping an unused in-place operator would change what it wrote to.
    for node in [node for node in graph.nodes if node.target is getitem and not node.users]:
        graph.erase_node(node)
    rewrite(graph, portable or x.is_cuda or not torch.backends.mkldnn.is_available())
    if not portable and any(_trusts_a_constant(node) for node in graph.nodes if node.op == "call_function"):
        with graph.inserting_after(first := next(iter(graph.nodes))):
            graph.call_function(_require_size, (first, len(x)))
    constants = {node.name: node.meta["value"] for node in graph.nodes if "value" in node.meta}
    for node in graph.nodes:
        node.meta.clear()
    return fx.GraphModule(constants, graph)


def taped(network: Network, x: Tensor) -> Network:
    """A recording that frees its weights when it is dropped. A graph is full of cycles, which are freed much later."""
    tape = record(network, x)
    replay = partial(tape.forward)
    for weights in (tape._buffers, tape._modules):
        finalize(replay, weights.clear)
    return replay
