"""One ONNX node during import, as its rule sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from proofmark.components.models.onnx_runtime import start_session
from proofmark.components.verification.graph.builder import Builder, Symbol

Value = Symbol | np.ndarray


class Refusal(Exception):
    """Why a node cannot be imported. The importer adds which node it is."""


@dataclass(frozen=True)
class Step:
    node: onnx.NodeProto
    opset: int
    inputs: list[Any]
    """A symbol, a constant array, or None for an input that is left out."""
    build: Builder

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in self.node.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    @property
    def x(self) -> Symbol:
        """The first input, of a node whose other inputs must be constants."""
        if any(isinstance(value, Symbol) for value in self.inputs[1:]):
            raise Refusal("only its first input may depend on the model's input")
        return self.inputs[0]

    def option(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the input at `position` that later opsets replace it with."""
        if position is not None and position < len(self.inputs) and self.inputs[position] is not None:
            return self.inputs[position]
        return self.attributes.get(name, default)

    def evaluate(self, inputs: list[Any], as_deployed: bool = False) -> list[np.ndarray]:
        """Run the node on arrays: in ONNX's reference evaluator, or else in onnxruntime."""
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        node.domain = ""
        node.input[:] = ["" if value is None else f"input{at}" for at, value in enumerate(inputs)]
        feed = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        given, results = (
            [onnx.ValueInfoProto(name=name) for name in names if name] for names in (feed, node.output)
        )
        if as_deployed:
            constants = [onnx.numpy_helper.from_array(value, name) for name, value in feed.items()]
            graph = onnx.helper.make_graph([node], "node", [], results, constants)
            opsets = [onnx.helper.make_opsetid("", self.opset)]
            return list(
                start_session(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)).run(None, {})
            )
        graph = onnx.helper.make_graph([node], "node", given, results)
        return [np.asarray(result) for result in ReferenceEvaluator(graph, {"": self.opset}).run(None, feed)]


Rule = Callable[[Step], Any]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register
