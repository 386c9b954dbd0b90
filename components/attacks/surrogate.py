"""The fast copies of a model that attacks steer by. They only propose; the judge runs the real one."""

import warnings
from copy import deepcopy
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from proofmark.components.allocator import keep_freed_memory
from proofmark.components.attacks.ascent import Loss, Reading
from proofmark.components.attacks.passes import Passes, has_fast_half, in_half
from proofmark.components.attacks.region import unit
from proofmark.components.attacks.tape import Network, record
from proofmark.components.data.dataset import Batch
from proofmark.components.errors import Unsupported
from proofmark.components.models.straight_through import straight_through
from proofmark.components.problems.detection import Detection
from proofmark.components.problems.structured import Structured
from proofmark.components.subject import Subject

if TYPE_CHECKING:
    from proofmark.components.attacks.proofs import Sieve

Pass = Literal["exact", "half", "straight_through"]

DRAWS = 20
"""A random model's gradient is its mean over this many calls."""
_PROBES, _FEW_PROBES = 8, 3
_WORTH_HALVING = 2**15
"""Bytes of activations per sample, below which casting costs more than it saves."""
_LEAST_COSINE = 0.9
_NOISE_FACTOR = 2
_FOR_DETECTORS = 2**24, 0.2
"""The last two for a detector. A deep one's gradient is mostly noise that no step can use, even in float32."""

# onnx2pytorch trips this deprecation in torch on every pass.
warnings.filterwarnings("ignore", "Using a non-tuple sequence for multidimensional indexing")


class Surrogate:
    """Builds each copy when it is first used, and only uses one that agrees with the model on real samples."""

    def __init__(self, subject: Subject, allow_half: bool = True) -> None:
        self.subject, self._allow_half = subject, allow_half
        self.notes: set[str] = set()
        self._detects = isinstance(getattr(subject.problem, "detector", subject.problem), Detection)
        self._probed: dict[Passes, Reading] = {}
        keep_freed_memory()

    def read(self, points: Tensor, loss: Loss, goals: Tensor, with_gradient: bool, how: Pass) -> Reading:
        passes = {
            "exact": lambda: self._exact,
            "half": lambda: self._half[0],
            "straight_through": lambda: self._through,
        }
        run = passes[how]().read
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

    @cached_property
    def has_gradients(self) -> bool:
        try:
            self.subject.model.module()
        except Unsupported:
            return False
        return True

    @cached_property
    def sieve(self) -> "Sieve":
        from proofmark.components.attacks.proofs import Sieve

        return Sieve(self.subject)

    @property
    def half_noise(self) -> float:
        """How far half precision may be off in a margin. It is 0 if the `half` pass is the exact one."""
        return self._half[1]

    @cached_property
    def hides_steps(self) -> bool:
        """Whether the straight-through gradient is another than the exact pass gives."""
        if self._exact is self._through:
            return False
        with torch.random.fork_rng(devices=[]):
            readings = []
            for passes in (self._exact, self._through):
                torch.manual_seed(0)
                readings.append(self._probe(passes))
        return _cosine(*readings) < 0.999

    @cached_property
    def _batch(self) -> Batch:
        data = self.subject.data
        dear = isinstance(self.subject.problem, Structured) and prod(data.shape) > 2**14
        count = (2 if self._detects else _FEW_PROBES) if dear else _PROBES
        return data.batch(torch.arange(count).remainder(len(data)).numpy())

    @cached_property
    def _x(self) -> Tensor:
        """Real samples, moved a little, since flat backgrounds make pooling ties that split gradients at will."""
        data, x = self.subject.data, self._batch.x
        share = 1e-2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
        return (
            torch.lerp(x, x.mean().expand_as(x), share).to(self.subject.device)
            if data.kind == "image"
            else x.to(self.subject.device)
        )

    @cached_property
    def module(self) -> Network:
        module = self.subject.model.module()
        if self.subject.device == "cpu":
            return module
        moved = deepcopy(module).to(self.subject.device)
        try:
            moved(self._x)
        except (RuntimeError, TypeError):  # It keeps a tensor or a step on the CPU.
            self.notes.add("The model does not run on the GPU, so it ran on the CPU.")
            return lambda x: module(x.cpu()).to(x.device)
        return moved

    @cached_property
    def _through(self) -> Passes:
        return Passes(straight_through(self.module), self._x)

    def _fastest(self, network: Network, tolerance: float) -> Passes:
        """The network's tape if that agrees with it, to this share of its outputs; else the network itself."""
        plain = Passes(network, self._x)
        # What a detector computes may depend on how many boxes it finds, which a tape would freeze.
        if self.subject.model.random or self._detects:
            return plain
        try:
            example = self._x[:2].clone(memory_format=torch.channels_last if self._x.ndim == 4 else None)
            taped = Passes(record(network, example, portable=example.is_cuda), self._x, capture=True)
            found, expected = self._probe(taped), self._probe(plain)
            close = (found.outputs - expected.outputs).abs().max() <= tolerance * expected.outputs.abs().max()
        except Exception:  # Any operator of the user's may object to being recorded.
            return plain
        return taped if close and _cosine(found, expected) >= _LEAST_COSINE else plain

    @cached_property
    def _exact(self) -> Passes:
        passes = self._fastest(self.module, 1e-4)
        if _is_dead(self._probe(passes)) and not _is_dead(self._probe(self._through)):
            self.notes.add(
                "The model hides its gradient, so attacks passed straight through the steps that hide it."
            )
            return self._through
        return passes

    @cached_property
    def _half(self) -> tuple[Passes, float]:
        subject, exact = self.subject, self._exact
        # Columns and sensors may hold large offsets, beside which half precision loses a change entirely.
        suited = (
            subject.data.kind == "image"
            and (self._detects or not subject.problem.graded)
            and not subject.model.random
        )
        worth, least = _FOR_DETECTORS if self._detects else (_WORTH_HALVING, _LEAST_COSINE)
        if not (
            self._allow_half and suited and exact.sample_bytes >= worth and has_fast_half(self._x.device)
        ):
            return exact, 0.0
        try:
            half = self._fastest(in_half(self.module), 0.05)
            found, expected = self._probe(half), self._probe(exact)
        except RuntimeError:  # An operator has no half-precision form.
            return exact, 0.0
        error = found.outputs - expected.outputs
        noise = _NOISE_FACTOR * float((error.amax(1) - error.amin(1)).max())
        return (half, noise) if _cosine(found, expected) >= least and 0 < noise < torch.inf else (exact, 0.0)

    def _probe(self, passes: Passes) -> Reading:
        def contrast(outputs: Tensor, _: Tensor) -> Tensor:
            return outputs[:, -1] - (outputs.mean(1) if outputs.shape[1] > 1 else 0)

        if not self._detects or self.subject.model.random:
            return passes.read(self._x, contrast, self._x, True)
        if passes not in self._probed:
            y = self._batch.y.to(self._x.device)
            self._probed[passes] = passes.read(self._x, self.subject.problem.attack_loss, y, True)
        return self._probed[passes]


def _gradients(reading: Reading) -> Tensor:
    assert reading.gradient is not None
    return unit(reading.gradient.nan_to_num(0.0, 0.0, 0.0), "l2").flatten(1)


def _cosine(found: Reading, expected: Reading) -> float:
    """Between the gradients, on average. Two gradients of zero agree."""
    return float(1 - (_gradients(found) - _gradients(expected)).square().sum(1).mean() / 2)


def _is_dead(reading: Reading) -> bool:
    return not _gradients(reading).any()
