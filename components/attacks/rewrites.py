"""Changes to a recorded graph that keep its function and make it faster."""

from operator import getitem
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.nn.utils.fusion import fuse_conv_bn_weights

from proofmark.components.attacks import kernels

aten = torch.ops.aten

_RELUS = (aten.relu.default, aten.relu_.default)
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_BATCH_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)
_PRODUCTS = (aten.addmm.default, aten.mm.default, aten.bmm.default)
_UNUSED_BY_BACKWARD = (aten.convolution.default, aten.addmm.default, aten.add.Tensor)
_WORTH_PACKING = 2**12
"""Weights of a dense layer, below which a call of oneDNN costs more than it saves."""


def rewrite(graph: fx.Graph, portable: bool) -> None:
    """A node's `meta` holds the shape and type that it gave, and the value of a constant or a packed layer."""
    rules = [
        _drop_copy,
        _fold_deviation,
        _fold_batch_norm,
        _fold_scale_or_shift,
        _pool_before_relu,
        _relu_in_place,
        *([] if portable else [_flatten_in_place, _skip_idle_cast, _pack_convolution, _pack_dense]),
        _lay_out_constants,
    ]
    for rule in rules:
        for node in [node for node in graph.nodes if node.op == "call_function"]:
            with graph.inserting_before(node):
                rule(node)
        for node in graph.find_nodes(op="get_attr"):
            if not node.users:
                node.meta.clear()  # The graph remembers even an erased node.
                graph.erase_node(node)


def constant(graph: fx.Graph, tensor: Tensor) -> fx.Node:
    node = graph.create_node("get_attr", "constant")
    node.target = node.name
    node.meta.update(value=tensor.detach(), shape=tensor.shape, dtype=tensor.dtype)
    return node


def _only_source(node: fx.Node, *operators: Any) -> fx.Node | None:
    """The node's first argument, if one of these operators makes it and nothing else uses it."""
    source = node.args[0] if node.args else None
    return (
        source
        if isinstance(source, fx.Node) and source.target in operators and len(source.users) == 1
        else None
    )


def _constants(*arguments: Any) -> list[Any] | None:
    if any(each is not None and getattr(each, "op", None) != "get_attr" for each in arguments):
        return None
    return [each and each.meta["value"] for each in arguments]


def _is_convolution(node: fx.Node) -> bool:
    return node.target is aten.convolution.default and not node.args[6]  # Transposed.


def _is_per_channel(values: Tensor, shape: torch.Size) -> bool:
    channels = (shape[1], *[1] * (len(shape) - 2))
    return values.numel() == 1 or values.shape in (channels, (1, *channels))


def _drop_copy(node: fx.Node) -> None:
    """The copy that guards the input is idle if nothing can write to it."""
    readers = (aten.convolution.default, aten._to_copy.default, *_ARITHMETIC)
    if (
        node.target is aten.clone.default
        and len(node.all_input_nodes[0].users) == 1
        and all(user.target in readers for user in node.users)
    ):
        node.replace_all_uses_with(node.all_input_nodes[0])
        node.graph.erase_node(node)


def _fold_deviation(node: fx.Node) -> None:
    """Dividing each channel before a convolution is the same as dividing its kernel."""
    if not _is_convolution(node) or node.args[8] != 1:  # Grouped.
        return
    user = _only_source(node, aten._to_copy.default) or node
    division = _only_source(user, aten.div.Tensor)
    values = division and _constants(node.args[1], division.args[1])
    if division and values and _is_per_channel(values[1], division.meta["shape"]):
        weight, deviation = values
        node.update_arg(1, constant(node.graph, (weight / deviation).to(weight.dtype)))
        user.update_arg(0, division.args[0])
        node.graph.erase_node(division)


def _fold_batch_norm(node: fx.Node) -> None:
    norm = _only_source(node, *_BATCH_NORMS) if node.target is getitem else None
    convolution = norm and _only_source(norm, aten.convolution.default)
    if not norm or not convolution or not _is_convolution(convolution) or norm.args[5]:  # Training mode.
        return
    if values := _constants(*convolution.args[1:3], *norm.args[1:5]):
        weight, bias, scale, shift, mean, variance = values
        folded = fuse_conv_bn_weights(weight, bias, mean, variance, norm.args[7], scale, shift)  # type: ignore[arg-type]
        _absorb(convolution, node, *folded)
        node.graph.erase_node(norm)


def _fold_scale_or_shift(node: fx.Node) -> None:
    """A frozen batch norm, as detectors have, is a factor and a term for each channel."""
    convolution = _only_source(node, aten.convolution.default)
    if node.target not in (aten.mul.Tensor, aten.add.Tensor) or not convolution or node.kwargs:
        return
    values = _is_convolution(convolution) and _constants(*convolution.args[1:3], node.args[1])
    if values and _is_per_channel(values[2], node.meta["shape"]):
        weight, bias, each = values
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        if node.target is aten.mul.Tensor:
            _absorb(
                convolution, node, weight * each.reshape(-1, *[1] * (weight.ndim - 1)), bias * each.flatten()
            )
        else:
            _absorb(convolution, node, weight, bias + each.flatten())


def _absorb(convolution: fx.Node, node: fx.Node, *weights: Tensor) -> None:
    """With this kernel and bias, the convolution gives what `node` gave."""
    graph, dtype = node.graph, convolution.meta["dtype"]
    with graph.inserting_before(convolution):
        for place, values in enumerate(weights, 1):
            convolution.update_arg(place, constant(graph, values.to(dtype)))
    node.replace_all_uses_with(convolution)
    graph.erase_node(node)


def _pool_before_relu(node: fx.Node) -> None:
    """The two commute, and the pooled map is a fraction of the size."""
    pool = _only_source(node, aten.max_pool2d_with_indices.default) if node.target is getitem else None
    relu = pool and _only_source(pool, *_RELUS)
    if pool and relu and node.args[1] == 0 and _only_source(relu, aten.convolution.default):
        pool.update_arg(0, relu.args[0])
        node.graph.erase_node(relu)
        pooled = node.graph.call_function(getitem, node.args)
        pooled.meta.update(node.meta)
        node.target, node.args = aten.relu.default, (pooled,)


def _relu_in_place(node: fx.Node) -> None:
    if node.target is aten.relu.default and _only_source(node, *_UNUSED_BY_BACKWARD):
        node.target = aten.relu_.default


def _lay_out_constants(node: fx.Node) -> None:
    """Kernels go channels-last. So do means and deviations, at full size: three channels do not fill a vector."""
    values = node.target in (aten.convolution.default, *_ARITHMETIC) and _constants(node.args[1])
    if not values or len(shape := node.meta["shape"]) != 4:
        return
    (value,) = values
    if node.target in _ARITHMETIC:
        if shape[1] > 4 or (value.ndim == 4 and len(value) > 1):
            return
        value = value.expand(1, *shape[1:])
    node.update_arg(1, constant(node.graph, value.clone(memory_format=torch.channels_last)))


def _flatten_in_place(node: fx.Node) -> None:
    """A dense layer reads a channels-last map as it lies, if its weights are put in that order."""
    rows = node.args[1] if node.target is aten.addmm.default else None
    if not isinstance(rows, fx.Node) or rows.target is not aten.reshape.default or len(rows.users) > 1:
        return
    copy = _only_source(rows, aten.clone.default)
    source, values = (copy or rows).all_input_nodes[0], _constants(node.args[2])
    if values and len(shape := source.meta["shape"]) == 4 and shape[1:].numel() == len(values[0]):
        with node.graph.inserting_before(rows):
            rows.update_arg(0, node.graph.call_function(aten.permute.default, (source, [0, 2, 3, 1])))
        weight = values[0].unflatten(0, shape[1:]).permute(1, 2, 0, 3).flatten(0, 2)
        node.update_arg(2, constant(node.graph, weight))
        if copy:
            node.graph.erase_node(copy)


def _skip_idle_cast(node: fx.Node) -> None:
    """Folding can leave a value in the type that it was then cast to."""
    if node.target is aten._to_copy.default and node.kwargs == {"dtype": torch.bfloat16}:
        node.target = aten.to.dtype


def _pack_convolution(node: fx.Node) -> None:
    if not _is_convolution(node) or not (values := _constants(*node.args[1:3])):
        return
    source, _, _, stride, padding, dilation, _, _, groups = cast(Any, node.args)
    weight, bias = values
    square = weight.ndim == 4 and len({*weight.shape[2:]}) == len({*stride}) == len({*padding}) == 1
    if square and max(dilation) == groups == 1 and _is_packable(weight):
        layer = kernels.convolution(weight, bias, stride[0], padding[0], source.meta["shape"])
        _hand_over(node, layer, source)


def _pack_dense(node: fx.Node) -> None:
    if node.target not in _PRODUCTS or node.kwargs:
        return
    if not (values := _constants(node.args[-1], node.args[0] if len(node.args) == 3 else None)):
        return
    weight, bias = values
    if weight.ndim == 3 and weight.stride(0) == 0:  # One matrix for every batch.
        weight = weight[0]
    plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:])
    if plain and weight.numel() >= _WORTH_PACKING and _is_packable(weight):
        _hand_over(node, kernels.dense(weight, bias), node.args[-2])


def _hand_over(node: fx.Node, layer: kernels.Packed, source: Any) -> None:
    call = node.graph.create_node("call_module", "packed", (source,))
    call.target, call.meta = call.name, node.meta | {"value": layer}
    node.replace_all_uses_with(call)
    node.graph.erase_node(node)


def _is_packable(weight: Tensor) -> bool:
    return weight.dtype in (torch.float32, torch.bfloat16)
