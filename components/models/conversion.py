"""A source as scores, as a torch module and as a graph. A conversion must match the source."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor, nn

from proofmark.components.errors import InputError, Unsupported
from proofmark.components.models import onnx_edits
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.agreement import require_agreement
from proofmark.components.models.attempts import conversions, differentiable, first_graph, first_module, once
from proofmark.components.models.guards import blamed, listed
from proofmark.components.models.model import Model
from proofmark.components.models.modules import Adapted, InChunks
from proofmark.components.models.onnx_runtime import OnnxRuntime
from proofmark.components.models.onnx_source import OnnxSource
from proofmark.components.models.outputs import Output, to_logits
from proofmark.components.models.source import SCORES_ONLY, Signature, Source

_CALL_VALUES = 2**19
"""Input values in one call of the runtime. More are no faster, and onnxruntime keeps the memory that they take."""
_RESTORE: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda scores: scores,
    "softmax": partial(torch.softmax, dim=1),
    "log_softmax": partial(torch.log_softmax, dim=1),
    "sigmoid": torch.sigmoid,
    "sigmoid_pair": lambda score: torch.cat([-score, score], 1).sigmoid(),
}


def answers(source: Source, adapter: Adapter, x: Tensor) -> Tensor:
    """The user's own runtime on a batch in the data's shape, as (N, outputs)."""
    rows = []
    for part in x.detach().cpu().float().split(max(1, _CALL_VALUES // x.shape[1:].numel())):
        with blamed(f"The model fails on an input of shape {(len(part), *adapter.target)}"):
            answer = np.asarray(source.run(adapter(part).contiguous().numpy()), np.float32)
        if answer.shape[:1] != (len(part),) and len(part) > 1:
            raise InputError(
                f"The model answers {len(part)} samples with shape {answer.shape}, not a row each."
            )
        rows.append(torch.tensor(answer.reshape(len(part), -1)))
    return torch.cat(rows)


def graph_runtime(graph: Callable[[], ModelProto]) -> Callable[[Tensor], Tensor]:
    """It starts at its first call."""
    runtime = once(lambda: OnnxRuntime(graph()))
    return lambda x: torch.from_numpy(runtime()(x.numpy(force=True)))


@dataclass(frozen=True)
class Conversion:
    source: Source
    adapter: Adapter
    output: Output
    samples: Tensor
    """A few real samples, on which conversions are compared."""
    random: bool

    def model(self) -> Model:
        module, graph = once(self.module), once(self.graph)
        runtime = None if self.output in ("logits", "values") else graph_runtime(graph)
        adapter, files = self.adapter, self.source.files
        return Model(
            self.scores, module, graph, adapter.arrange, self.random, files, runtime, adapter.normalisation
        )

    def scores(self, x: Tensor) -> Tensor:
        rows = answers(self.source, self.adapter, x) if len(x) else self._expected[:0]
        return to_logits(rows, self.output)

    def module(self) -> nn.Module:
        return first_module(self._modules())

    def graph(self) -> ModelProto:
        if self.random:
            raise Unsupported(f"The model's answers are random, so no graph describes them. {SCORES_ONLY}")
        core, removed = self._core(for_proof=True)
        return first_graph(core, partial(self._checked_graph, removed=removed))

    @cached_property
    def _probes(self) -> Tensor:
        """Seven inputs: real samples, and noisy ones, on which a confident model still shows a difference."""
        real = self.samples[torch.arange(7) % len(self.samples)]
        noise = torch.rand(real.shape, generator=torch.Generator().manual_seed(0))
        mixed = torch.lerp(real, real.roll(1, 0), noise) + 0.1 * (noise - 0.5) * real.abs().mean(0)
        return torch.cat([real[:4], mixed[4:]])

    @cached_property
    def _expected(self) -> Tensor:
        return answers(self.source, self.adapter, self._probes)

    @cached_property
    def _onnx(self) -> ModelProto:
        self.source.require_fractions()
        proto = self.source.onnx(self.adapter(self._probes).contiguous().numpy())
        needed = onnx_edits.without_scalers(onnx_edits.ending_at(proto, proto.graph.output[0].name))
        if classic := sorted({node.op_type for node in needed.graph.node if node.domain == "ai.onnx.ml"}):
            raise Unsupported(f"The model uses {listed(classic)}, so it gives only scores. {SCORES_ONLY}")
        return needed

    def _core(self, for_proof: bool) -> tuple[ModelProto, str | None]:
        """The graph without its final activation, and which one that was."""
        removed, name = onnx_edits.final_activation(self._onnx)
        if self._expected.shape[1] == 1:
            # A single score's cut would move, unless it is read as a probability.
            removable = (removed, self.output) == ("sigmoid", "probabilities")
        else:
            # Sigmoids for each class are read as logits. They can tie where their inputs do not,
            # so a proof must keep them.
            removable = removed is not None and not (
                for_proof and (removed == "sigmoid" or self.output == "logits")
            )
        if removable and self.output != "values":
            return onnx_edits.ending_at(self._onnx, name), removed
        return self._onnx, None

    def _modules(self) -> Iterator[Callable[[], nn.Module]]:
        """Ways to a module, best first. The way through ONNX is the one that removes a final activation."""
        native = self.source.torch()
        own = [partial(self._checked_module, native, None)] if native is not None else []
        may_saturate = self.output != "values" and bool(((self._expected - 0.5).abs() <= 0.5).all())
        if not may_saturate:
            yield from own
        try:
            core, removed = self._core(for_proof=False)
        except Unsupported:
            if not own:
                raise
        else:
            if removed or not own:
                yield from (partial(self._converted, *each, removed) for each in conversions(core))
        if may_saturate:
            yield from own

    def _converted(
        self, convert: Callable[[], nn.Module], size: int | None, removed: str | None
    ) -> nn.Module:
        return self._checked_module(InChunks(convert(), size) if size else convert(), removed)

    def _checked_module(self, network: nn.Module, removed: str | None) -> nn.Module:
        output: Output = "logits" if removed else self.output
        module = differentiable(Adapted(deepcopy(self.adapter), network, output), self._probes)
        self._compare(module.answers, removed, "The conversion to torch")
        return module

    def _checked_graph(self, core: ModelProto, removed: str | None) -> ModelProto:
        outputs = 1 if removed == "sigmoid_pair" else self._expected.shape[1]
        wrap = partial(onnx_edits.wrapped, core, self.adapter.shape, self.adapter.steps())
        rows: list[onnx_edits.Step] = [("Reshape", np.array([-1, outputs], np.int64), {})]
        runtime = OnnxRuntime(graph := wrap(rows, outputs))
        self._compare(lambda x: torch.from_numpy(runtime(x.numpy())), removed, "The graph")
        if outputs > 1 or self.output == "values":
            return graph
        return wrap(rows + _binary_steps("logits" if removed else self.output), 2)

    def _compare(self, run: Callable[[Tensor], Tensor], removed: str | None, what: str) -> None:
        for rows in () if self.random else (slice(None), slice(1)):
            with torch.no_grad():
                found = run(self._probes[rows])
            require_agreement(_RESTORE[removed](found), self._expected[rows], what)
            if removed:  # A saturated activation would hide a difference.
                require_agreement(found, self._before_activation[rows], what)

    @cached_property
    def _before_activation(self) -> Tensor:
        core, _ = self._core(for_proof=False)
        return answers(OnnxSource(core, "graph", (), Signature()), self.adapter, self._probes)


def _binary_steps(output: Output) -> list[onnx_edits.Step]:
    """One score s as the logits (0, s - cut)."""
    cut = {"probabilities": 0.5, "log_probabilities": np.log(0.5)}.get(output)
    shift: list[onnx_edits.Step] = [("Sub", np.array([cut], np.float32), {})] if cut else []
    return [*shift, ("MatMul", np.array([[0, 1]], np.float32), {})]
