"""A model with all of its outputs, and a head that turns them into what a problem reads."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from onnx import ModelProto
from torch import Tensor, nn

from proofmark.components.data.dataset import BATCH_VALUES
from proofmark.components.errors import Unsupported
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.attempts import conversions, differentiable, first_graph, first_module, once
from proofmark.components.models.conversion import graph_runtime
from proofmark.components.models.guards import blamed
from proofmark.components.models.model import Model
from proofmark.components.models.modules import Adapted, InChunks
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.models.results import by_name
from proofmark.components.models.source import Source
from proofmark.components.models.unsaturated import Unsaturated

Outputs = Mapping[str, Tensor]


class Head(nn.Module):
    """From a batch's outputs by name to (N, values)."""

    saturates = False
    """Whether it reads probabilities, which may have been rounded to 0 or 1."""
    singly = False
    """Whether the outputs have no batch axis, so that the model takes one sample at a time."""

    def graph(self, proto: ModelProto, adapter: Adapter) -> ModelProto:
        raise Unsupported("Nothing can be proven about outputs of this kind.")

    def compare(self, found: Tensor, expected: Tensor, what: str) -> None:
        require_agreement(found, expected, what)


class Chosen(Head):
    """One output as it is."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, outputs: Outputs) -> Tensor:
        values = outputs[self.name].float()
        return values.reshape(len(values), -1)


class _Headed(nn.Module):
    def __init__(self, network: nn.Module, head: Head, names: tuple[str, ...] = ()) -> None:
        """`names` are for a network that gives its outputs in a list."""
        super().__init__()
        self.network, self.head, self.names = network, head, names

    def forward(self, x: Tensor) -> Tensor:
        with Unsaturated() if self.head.saturates else nullcontext():
            outputs = by_name(self.network(x))
        return self.head(dict(zip(self.names, outputs.values(), strict=True)) if self.names else outputs)


def outputs_of(source: Source, adapter: Adapter, x: Tensor) -> Outputs:
    """One call of the user's own runtime."""
    with blamed(f"The model fails on an input of shape {(len(x), *adapter.target)}"):
        outputs = source.outputs(adapter(x.detach().cpu().float()).contiguous().numpy())
        return {name: torch.tensor(values) for name, values in outputs.items()}


@dataclass(frozen=True)
class HeadedConversion:
    source: Source
    adapter: Adapter
    head: Head
    samples: Tensor
    """A few real samples, on which conversions are compared."""

    def model(self, random: bool) -> Model:
        module, graph = once(partial(self._module, random)), once(self._graph)
        runtime = graph_runtime(graph) if self.head.saturates else None
        adapter, files = self.adapter, self.source.files
        return Model(
            self.scores, module, graph, adapter.arrange, random, files, runtime, adapter.normalisation
        )

    def scores(self, x: Tensor) -> Tensor:
        if not len(x):
            return self._expected[:0]
        size = 1 if self.head.singly else self.source.together or max(1, BATCH_VALUES // x[0].numel())
        return torch.cat([self.head(outputs_of(self.source, self.adapter, part)) for part in x.split(size)])

    @cached_property
    def _probes(self) -> Tensor:
        return self.samples[torch.arange(3) % len(self.samples)]

    @cached_property
    def _expected(self) -> Tensor:
        return self.scores(self._probes)

    @cached_property
    def _onnx(self) -> ModelProto:
        self.source.require_fractions()
        return self.source.whole_onnx(self.adapter(self._probes).contiguous().numpy())

    def _module(self, random: bool) -> nn.Module:
        return first_module(partial(self._checked, build, random) for build in self._networks())

    def _networks(self) -> Iterator[Callable[[], nn.Module]]:
        if (native := self.source.whole_torch()) is not None:
            yield lambda: _Headed(native, self.head)
        else:
            yield from (partial(self._converted, *each) for each in conversions(self._onnx))

    def _converted(self, convert: Callable[[], nn.Module], size: int | None) -> nn.Module:
        headed = _Headed(convert(), self.head, tuple(outputs_of(self.source, self.adapter, self._probes[:1])))
        size = 1 if self.head.singly else size
        return InChunks(headed, size) if size else headed

    def _checked(self, build: Callable[[], nn.Module], random: bool) -> nn.Module:
        module = differentiable(Adapted(deepcopy(self.adapter), build(), "values"), self._probes[:1])
        for rows in () if random else (slice(None), slice(1)):
            with torch.no_grad():
                self.head.compare(module(self._probes[rows]), self._expected[rows], "The conversion to torch")
        return module

    def _graph(self) -> ModelProto:
        return first_graph(self._onnx, self._checked_graph)

    def _checked_graph(self, proto: ModelProto) -> ModelProto:
        graph = self.head.graph(proto, self.adapter)
        self.head.compare(
            torch.from_numpy(OnnxRuntime(graph)(self._probes.numpy())), self._expected, "The graph"
        )
        return graph
