"""A model recorded as a flat list of operators, which can be rewritten to run faster on input gradients."""

from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any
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

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self._nodes = WeakTensorKeyDictionary()
        self._track(x, self.graph.placeholder("x"))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator is aten.as_strided_.default:  # Pooling's change of strides, which names the batch size.
            return result
        if any(isinstance(leaf, Tensor) and leaf in self._nodes for leaf in tree_leaves((args, kwargs))):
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


def record(network: Network, x: Tensor, *, portable: bool = False) -> fx.GraphModule:
    """The network as it ran on `x`. Compare it with the original, on other samples, before use.

    A portable one holds only torch's own operators, as exporters and a GPU want.
    """
    recorder = _Recorder(x)
    # The idle mode keeps attention off its path for inference, which has no gradient.
    with torch.no_grad(), BaseTorchFunctionMode(), recorder:
        outputs = network(x)
    graph = recorder.graph
    graph.output(recorder.node(outputs))
    # Dropping an unused in-place operator would change what it wrote to.
    for node in [node for node in graph.nodes if node.target is getitem and not node.users]:
        graph.erase_node(node)
    rewrite(graph, portable or x.is_cuda or not torch.backends.mkldnn.is_available())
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
