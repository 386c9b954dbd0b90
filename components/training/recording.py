"""A network that no exporter follows, as a plain graph for any batch size.

Such are a TorchScript module, and a model from ONNX, which interprets its graph in Python.
"""

from operator import add, getitem, mul
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map

from proofmark.components.attacks.tape import record

aten = torch.ops.aten


def plain_graph(network: nn.Module, x: Tensor) -> nn.Module:
    """Compare it with the network before use, at a size other than two or three."""
    two, three = (_exportable(record(network, x[:count], portable=True)) for count in (2, 3))
    _open_batch_size(two, three)
    return fx.GraphModule(two, two.graph)


def _exportable(tape: Any) -> fx.GraphModule:
    """In the operators that the exporters know."""
    graph = tape.graph
    for node in list(graph.nodes):
        if node.target is aten.clone.default:
            node.kwargs = {}
        elif node.target is aten._convolution.default:
            node.target, node.args = aten.convolution.default, node.args[:9]
        elif node.target is getitem and node.args[0].target is aten.native_batch_norm.default:
            norm = node.args[0]
            node.target, node.args = aten.batch_norm.default, (*norm.args, False)
            graph.erase_node(norm)
        elif node.target is aten.bmm.default and node.args[1].op == "get_attr":
            weights = getattr(tape, node.args[1].target)
            if not weights.stride(0):  # One matrix for all, which would be saved once for each.
                tape.register_buffer(node.args[1].target, weights[0])
                node.target = aten.matmul.default
    for name, value in list(tape.named_buffers()):  # torch saves a transposed view only with a warning.
        tape.register_buffer(name, value.clone(memory_format=torch.contiguous_format))
    return tape


def _open_batch_size(two: fx.GraphModule, three: fx.GraphModule) -> None:
    """Whatever differs between the recordings of two and three samples follows the input's size from now on."""
    graph, pairs = two.graph, list(zip(two.graph.nodes, three.graph.nodes, strict=True))
    with graph.inserting_after(pairs[0][0]):
        count = graph.call_function(aten.sym_size.int, (pairs[0][0], 0))

    def following(at_two: Any, at_three: Any) -> Any:
        if not isinstance(at_two, int) or at_two == at_three:
            return at_two
        slope = at_three - at_two
        return graph.call_function(add, (graph.call_function(mul, (count, slope)), at_two - 2 * slope))

    for node, other in pairs[1:]:
        with graph.inserting_before(node):
            if node.op != "get_attr":
                node.args = tree_map(following, node.args, other.args)
                continue
            value, larger = getattr(two, node.target), getattr(three, other.target)
            if value.shape != larger.shape:  # Such as a class token, which is the same for each sample.
                sizes = list(zip(value.shape, larger.shape, strict=True))
                once = value[tuple(slice(None if a == b else 1) for a, b in sizes)]
                two.register_buffer(node.target, once.clone())
                arguments = graph.get_attr(node.target), [following(a, b) for a, b in sizes]
                node.replace_all_uses_with(graph.call_function(aten.expand.default, arguments))
                graph.erase_node(node)
