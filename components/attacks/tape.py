"""A model recorded as a flat list of operators, and rewritten to run faster on input gradients."""

from collections.abc import Callable
from operator import getitem
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from proofmark.components.attacks.stem import stem

aten = torch.ops.aten
Network = Callable[[Tensor], Tensor]

_RELUS = (aten.relu.default, aten.relu_.default)
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_BATCH_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)
_UNUSED_BY_BACKWARD = (aten.convolution.default, aten.addmm.default, aten.add.Tensor)


class _Recorder(TorchDispatchMode):
    """Records what depends on the input. All else, such as shape arithmetic, becomes a constant."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.root, self.graph = nn.Module(), fx.Graph()
        self._nodes: dict[int, fx.Node] = {}
        self._track(x, self.graph.placeholder("x"))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if operator is aten.as_strided_.default:  # Pooling's change of strides, which names the batch size.
            return result
        if any(id(leaf) in self._nodes for leaf in tree_leaves((args, kwargs))):
            args, kwargs = tree_map_only(Tensor, self.node, (args, kwargs or {}))
            if operator in (aten.view.default, aten._unsafe_view.default):
                operator, args = aten.reshape.default, (args[0], [-1, *result.shape[1:]])
            self._track(result, self.graph.call_function(operator, args, kwargs))
        return result

    def node(self, tensor: Tensor) -> fx.Node:
        return self._nodes.get(id(tensor)) or self.constant(tensor)

    def constant(self, tensor: Tensor) -> fx.Node:
        name = f"constant_{len(self.root._buffers)}"
        self.root.register_buffer(name, tensor.detach())
        node = self.graph.get_attr(name)
        node.meta["value"] = tensor.detach()
        return node

    def _track(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            self._nodes[id(result)], node.meta["value"] = node, result
        elif isinstance(result, tuple | list):
            for number, part in enumerate(result):
                self._track(part, self.graph.call_function(getitem, (node, number)))
        else:
            raise ValueError("The model branches on its input, so one recording does not describe it.")


def record(network: Network, x: Tensor, *, portable: bool = False) -> nn.Module:
    """The network as it ran on `x`. Compare it with the original, at another batch size, before use.

    A portable one holds only torch's own operators, as exporters and a GPU want.
    """
    recorder = _Recorder(x)
    with torch.no_grad(), recorder:
        outputs = network(x)
    graph = recorder.graph
    graph.output(recorder.node(outputs))
    # Dropping an unused in-place operator would change what it wrote to.
    for node in [node for node in graph.nodes if node.target is getitem and not node.users]:
        graph.erase_node(node)
    rewrites = [
        _drop_copy,
        _fold_deviation,
        _fold_batch_norm,
        _pool_before_relu,
        _relu_in_place,
        _lay_out_constants,
    ]
    for rewrite in rewrites if portable else [*rewrites, _speed_up_stem]:
        for node in list(graph.nodes):
            with graph.inserting_before(node):
                rewrite(node, recorder)
    for node in graph.nodes:
        node.meta.clear()
    return fx.GraphModule(recorder.root, graph)


def _only_source(node: fx.Node, *operators: Any) -> fx.Node | None:
    """The node's first argument, if one of these operators makes it and nothing else uses it."""
    source = node.args[0] if node.args else None
    return (
        source
        if isinstance(source, fx.Node) and source.target in operators and len(source.users) == 1
        else None
    )


def _constants(*arguments: Any) -> list[Any] | None:
    if any(argument is not None and argument.op != "get_attr" for argument in arguments):
        return None
    return [argument and argument.meta["value"] for argument in arguments]


def _drop_copy(node: fx.Node, _: _Recorder) -> None:
    """The copy that guards the input is idle if nothing can write to it."""
    readers = (aten.convolution.default, aten._to_copy.default, *_ARITHMETIC)
    if (
        node.target is aten.clone.default
        and len(node.all_input_nodes[0].users) == 1
        and all(user.target in readers for user in node.users)
    ):
        node.replace_all_uses_with(node.all_input_nodes[0])
        node.graph.erase_node(node)


def _fold_deviation(node: fx.Node, recorder: _Recorder) -> None:
    """Dividing each channel before a convolution is the same as dividing its kernel."""
    if (
        node.target is not aten.convolution.default or node.args[6] or node.args[8] != 1
    ):  # Transposed; grouped.
        return
    user = _only_source(node, aten._to_copy.default) or node
    division = _only_source(user, aten.div.Tensor)
    if (
        division
        and isinstance(division.args[1], fx.Node)
        and (values := _constants(node.args[1], division.args[1]))
    ):
        weight, deviation = values
        if deviation.numel() == 1 or deviation.shape[1 - weight.ndim :] == (
            deviation.numel(),
            *[1] * (weight.ndim - 2),
        ):
            node.update_arg(1, recorder.constant((weight / deviation).to(weight.dtype)))
            user.update_arg(0, division.args[0])
            node.graph.erase_node(division)


def _fold_batch_norm(node: fx.Node, recorder: _Recorder) -> None:
    norm = _only_source(node, *_BATCH_NORMS) if node.target is getitem else None
    convolution = norm and _only_source(norm, aten.convolution.default)
    if not norm or not convolution or norm.args[5] or convolution.args[6]:  # Training mode; transposed.
        return
    if values := _constants(*convolution.args[1:3], *norm.args[1:5]):
        weight, bias, scale, shift, mean, variance = values
        folded = fuse_conv_bn_weights(weight, bias, mean, variance, norm.args[7], scale, shift)  # type: ignore[arg-type]
        with node.graph.inserting_before(convolution):
            convolution.args = (convolution.args[0], *map(recorder.constant, folded), *convolution.args[3:])
        node.replace_all_uses_with(convolution)
        node.graph.erase_node(node)
        node.graph.erase_node(norm)


def _pool_before_relu(node: fx.Node, _: _Recorder) -> None:
    """The two commute, and the pooled map is a fraction of the size."""
    pool = _only_source(node, aten.max_pool2d_with_indices.default) if node.target is getitem else None
    relu = pool and _only_source(pool, *_RELUS)
    if pool and relu and node.args[1] == 0 and _only_source(relu, aten.convolution.default):
        pool.update_arg(0, relu.args[0])
        node.graph.erase_node(relu)
        pooled = node.graph.call_function(getitem, node.args)
        node.target, node.args = aten.relu.default, (pooled,)


def _relu_in_place(node: fx.Node, _: _Recorder) -> None:
    if node.target is aten.relu.default and _only_source(node, *_UNUSED_BY_BACKWARD):
        node.target = aten.relu_.default


def _lay_out_constants(node: fx.Node, recorder: _Recorder) -> None:
    """Kernels go channels-last. So do means and deviations, at full size: three channels do not fill a vector."""
    if node.target not in (aten.convolution.default, *_ARITHMETIC) or not isinstance(node.args[1], fx.Node):
        return
    value, result = node.args[1].meta.get("value"), node.meta["value"]
    if node.args[1].op != "get_attr" or result.ndim != 4 or not isinstance(value, Tensor):
        return
    if node.target in _ARITHMETIC:
        if result.shape[1] > 4 or (value.ndim == 4 and len(value) > 1):
            return
        value = value.expand(1, *result.shape[1:])
    node.update_arg(1, recorder.constant(value.clone(memory_format=torch.channels_last)))


def _speed_up_stem(node: fx.Node, recorder: _Recorder) -> None:
    if node.target is not aten.convolution.default or not (values := _constants(*node.args[1:3])):
        return
    source, _, _, stride, padding, dilation, transposed, _, groups = cast(Any, node.args)
    weight, shape = values[0], source.meta["value"].shape[1:]
    square = (
        weight.ndim == 4 and weight.shape[2] == weight.shape[3] and len({*stride}) == len({*padding}) == 1
    )
    plain = square and shape[0] <= 3 and max(dilation) == groups == 1 and not transposed
    if plain and (convolve := stem(weight, values[1], stride[0], padding[0], shape)):
        node.target, node.args = convolve, (source,)
