"""The fast copies of a model that attacks steer by. They only propose; the judge runs the real one."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from proofmark.components.allocator import keep_freed_memory
from proofmark.components.attacks.ascent import Loss, Reading
from proofmark.components.attacks.passes import Passes, has_fast_half, in_half
from proofmark.components.attacks.probes import Probes
from proofmark.components.attacks.tape import Network, taped
from proofmark.components.models.straight_through import straight_through
from proofmark.components.subject import Subject

if TYPE_CHECKING:
    from proofmark.components.attacks.proofs import Sieve

Pass = Literal["exact", "half", "straight_through"]

DRAWS = 20
"""A random model's gradient is its mean over this many calls."""
_LEAST_COSINE = 0.9
_NOISE_FACTOR = 2
_FOR_DETECTORS = 2**24, 0.2
"""The least bytes per sample and cosine, for half precision. A deep one's gradient is mostly noise in float32 too."""
_OUTPUT_SHARE, _HALF_OUTPUT_SHARE = 1e-4, 0.05

# onnx2pytorch trips this deprecation in torch on every pass.
warnings.filterwarnings("ignore", "Using a non-tuple sequence for multidimensional indexing")


class Surrogate:
    """Builds each copy when it is first used, and only uses one that agrees with the model on real samples."""

    def __init__(self, subject: Subject, allow_half: bool = True) -> None:
        self.subject, self._allow_half = subject, allow_half
        self.notes: set[str] = set()
        keep_freed_memory()

    def read(self, points: Tensor, loss: Loss, goals: Tensor, with_gradient: bool, how: Pass) -> Reading:
        run = self._passes(how).read
        if not self.subject.model.random:
            return run(points, loss, goals, with_gradient)
        total = run(points, loss, goals, with_gradient)
        for _ in range(DRAWS - 1):
            more = run(points, loss, goals, with_gradient)
            total = Reading(*(None if a is None else a + b for a, b in zip(total, more, strict=True)))  # type: ignore[arg-type,operator]
        return Reading(*(None if field is None else field / DRAWS for field in total))  # type: ignore[arg-type]

    def scores(self, inputs: Tensor) -> Tensor:
        """Outputs alone. On a CPU, the user's own runtime is the fastest and hides nothing."""
        if self.subject.device == "cpu" or not self.has_gradients:
            return self.subject.judge.outputs(inputs.cpu()).to(self.subject.device)
        return self.outputs(inputs.to(self.subject.device), "exact")

    def outputs(self, inputs: Tensor, how: Pass) -> Tensor:
        return self.read(inputs, lambda outputs, _: outputs[:, 0], inputs, False, how).outputs

    @property
    def has_gradients(self) -> bool:
        return self.subject.model.has_gradients

    @cached_property
    def sieve(self) -> "Sieve":
        from proofmark.components.attacks.proofs import Sieve

        return Sieve(self.subject)

    @property
    def half_noise(self) -> float:
        """How far half precision may be off in a margin. It is 0 if the `half` pass is the exact one."""
        return self._half[1] if self._half else 0.0

    @cached_property
    def hides_steps(self) -> bool:
        """Whether the straight-through gradient is another than the exact pass gives."""
        return not self._hides_gradient and self._probes.cosine(self._plain, self._through) < 0.999

    def _passes(self, how: Pass) -> Passes:
        if how == "straight_through":
            return self._through
        return self._half[0] if how == "half" and self._half else self.exact

    @cached_property
    def _module(self) -> Network:
        module = self.subject.model.module()
        if self.subject.device == "cpu":
            return module
        moved = deepcopy(module).to(self.subject.device)
        try:
            moved(self._sample)
        except (RuntimeError, TypeError):  # It keeps a tensor or a step on the CPU.
            self.notes.add("The model does not run on the GPU, so it ran on the CPU.")
            return lambda x: module(x.cpu()).to(x.device)
        return moved

    @cached_property
    def _sample(self) -> Tensor:
        return self.subject.data.batch(slice(1)).x.to(self.subject.device)

    @cached_property
    def _plain(self) -> Passes:
        return Passes(self._module, self._sample)

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.subject, self._plain)

    @cached_property
    def _through(self) -> Passes:
        return Passes(straight_through(self._module), self._sample, piece=self._plain.footprint.piece)

    @cached_property
    def _hides_gradient(self) -> bool:
        return self._probes.is_dead(self._plain) and not self._probes.is_dead(self._through)

    @cached_property
    def exact(self) -> Passes:
        if self._hides_gradient:
            self.notes.add(
                "The model hides its gradient, so attacks passed straight through the steps that hide it."
            )
            return self._through
        tapes = () if self.subject.model.random else self._tapes(self._module)
        return next(filter(self._is_exact, tapes), self._plain)

    @cached_property
    def _half(self) -> tuple[Passes, float] | None:
        """With its noise."""
        if self._hides_gradient or not self._suits_half:
            return None
        network, probes = in_half(self._module), self._probes
        untaped = Passes(network, self._sample)

        def only_rounds(tape: Passes) -> bool:
            """Rounding can also move a detector's box to another object."""
            off = probes.deviation(tape)
            return isfinite(off) and (
                probes.detects or off <= _HALF_OUTPUT_SHARE or off <= 2 * probes.deviation(untaped)
            )

        half = next(filter(only_rounds, self._tapes(network)), untaped)
        error, least = probes.error(half), _FOR_DETECTORS[1] if probes.detects else _LEAST_COSINE
        noise = _NOISE_FACTOR * float((error.amax(1) - error.amin(1)).max())
        return (half, noise) if 0 < noise < torch.inf and probes.cosine(half, self._plain) >= least else None

    @property
    def _suits_half(self) -> bool:
        subject, footprint = self.subject, self._plain.footprint
        if not self._allow_half or subject.model.random or not has_fast_half(self._sample.device):
            return False
        if self._probes.detects:
            return footprint.sample >= _FOR_DETECTORS[0]
        # Columns and sensors may hold large offsets, beside which half precision loses a change entirely.
        return subject.data.kind == "image" and not subject.problem.graded and footprint.worth_halving

    def _tapes(self, network: Network) -> Iterator[Passes]:
        """One for any batch size. A transformer writes that size into its shapes, so then one for whole pieces."""
        x, on_cpu = self._probes.x, not self._probes.x.is_cuda
        piece = self._plain.footprint.piece
        other = x.flip(0, -1)  # A tape is not recorded on what it is then tried on.
        if piece > 1 or not on_cpu:
            with suppress(Exception):  # Any operator of the user's may object to being recorded.
                yield Passes(taped(network, other[:2].clone()), x, capture=True)
        if on_cpu and piece <= len(x):
            with suppress(Exception):
                tape = taped(network, other[:piece].clone())
                yield Passes(lambda x: (tape if len(x) == piece else network)(x), x, piece=piece)

    def _is_exact(self, tape: Passes) -> bool:
        probes = self._probes
        return probes.deviation(tape) <= _OUTPUT_SHARE and probes.cosine(tape, self._plain) >= _LEAST_COSINE
