"""Faults of the sensors behind a time series, whose batches are (N, channels, steps)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from proofmark.components.lazy import torch
from proofmark.components.perturbations.perturbation import (
    Kinds,
    Perturbation,
    Presets,
)
from proofmark.components.registry import Needs
from proofmark.components.settings import ANY_PROBLEM, AnyCase, Level, Number

if TYPE_CHECKING:
    from torch import Tensor

    from proofmark.components.perturbations.draws import Draws
    from proofmark.components.perturbations.scene import Scene


class SensorFault(Perturbation):
    needs: ClassVar[Needs] = Needs(data=("series",), problems=ANY_PROBLEM)
    presets: ClassVar[Presets] = (0.1, 0.2, 0.4, 0.7, 1)

    sensors: Annotated[Number, Field(gt=0, le=1)] = 1
    """The share of the channels that fail, drawn for each sample. At least one does."""

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        """The batch with every channel faulty."""
        raise NotImplementedError

    def apply(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        free = scene.changeable(self.columns, False).flatten().to(x.device)
        count = int(free.sum())
        failing = torch.zeros(x.shape[:2], dtype=torch.bool, device=x.device)
        failing[:, free] = draws.choose(max(1, round(self.sensors * count)), count)
        return self.fault(x, level, draws, scene).where(failing[..., None], x)


class FrequencyNoise(SensorFault):
    """Noise within one band. The level is its RMS, in deviations of the channel."""

    presets: ClassVar[Presets] = (0.05, 0.1, 0.2, 0.4, 0.8)
    method: str = "frequency_noise"

    band: tuple[Level, Annotated[Number, Field(le=0.5)]] = (0.25, 0.5)
    """The lowest and highest frequency, in cycles per step."""

    def obstacle(self, scene: Scene) -> str | None:
        steps = scene.data.shape[1]
        if self._inside(steps).any():
            return super().obstacle(scene)
        return (
            f"A series of {steps} steps holds only multiples of 1/{steps}, and the band has none. Widen it."
        )

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        inside = torch.from_numpy(self._inside(x.shape[2])).to(x.device)
        noise = torch.fft.irfft(torch.fft.rfft(draws.normal(*x.shape[1:])) * inside, x.shape[2])
        rms = noise.square().mean(2, keepdim=True).sqrt().clamp(min=1e-20)
        return x + noise / rms * level * scene.spread.deviation.to(x)

    def _inside(self, steps: int) -> np.ndarray:
        frequencies = np.fft.rfftfreq(steps)
        return (frequencies >= self.band[0] - 1e-9) & (frequencies <= self.band[1] + 1e-9)


class Drift(SensorFault):
    """A sensor that reads too high. The level is the offset, in deviations of the channel."""

    in_suite: ClassVar[Kinds] = ("series",)
    method: str = "drift"

    shape: Annotated[Literal["constant", "ramp"], AnyCase] = "constant"
    """A ramp rises from 0 at the first step to the level at the last."""
    reverse: bool = False
    """Read too low instead."""

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        course = torch.linspace(0, 1, x.shape[2], device=x.device) if self.shape == "ramp" else 1
        return x + scene.spread.deviation.to(x) * (-level if self.reverse else level) * course


class Fading(SensorFault):
    """A sensor that loses gain. The level is the share lost, about the channel's mean."""

    strongest: ClassVar[float] = 1
    method: str = "fading"

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x.lerp(scene.spread.mean.to(x), level)


class Spikes(SensorFault):
    """Single wild readings. The level is their height, in deviations of the channel."""

    presets: ClassVar[Presets] = (1, 3.4, 7, 13, 25)
    in_suite: ClassVar[Kinds] = ("series",)
    method: str = "spikes"

    count: Annotated[int, Field(ge=1)] = 1
    """How many steps of each window."""

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return x + draws.choose(self.count, x.shape[2])[:, None] * level * scene.spread.deviation.to(x)


class StuckSensor(SensorFault):
    """A sensor that repeats its last value. The level is the share of the window."""

    presets: ClassVar[Presets] = (0.1, 0.2, 0.4, 0.6, 0.8)
    strongest: ClassVar[float] = 1
    in_suite: ClassVar[Kinds] = ("series",)
    method: str = "stuck_sensor"

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return _filled(x, _stretch(x, level, draws), "hold")


class Missing(SensorFault):
    presets: ClassVar[Presets] = (0.05, 0.1, 0.2, 0.35, 0.5)
    strongest: ClassVar[float] = 1

    fill: Annotated[Literal["interpolate", "hold", "mean", "zero"], AnyCase] = "interpolate"
    """What stands in for a missing step."""

    def filled(self, x: Tensor, missing: Tensor, scene: Scene) -> Tensor:
        if self.fill in ("interpolate", "hold"):
            return _filled(x, missing, self.fill)
        return torch.where(missing[:, None], scene.spread.mean.to(x) if self.fill == "mean" else 0, x)


class Gaps(Missing):
    """One unbroken stretch of missing steps. The level is its share of the window."""

    in_suite: ClassVar[Kinds] = ("series",)
    method: str = "gaps"

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        return self.filled(x, _stretch(x, level, draws), scene)


class DroppedSteps(Missing):
    """Steps missing at random, never the first. The level is their share."""

    method: str = "dropped_steps"

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        missing = draws.choose(round(level * x.shape[2]), x.shape[2] - 1)
        return self.filled(x, torch.nn.functional.pad(missing, (1, 0)), scene)


class IrregularSampling(SensorFault):
    """A wrong clock for half the window. At level s it runs 1 + 4s times as fast, or 1 − s times."""

    strongest: ClassVar[float] = 1
    in_suite: ClassVar[Kinds] = ("series",)
    method: str = "irregular_sampling"

    clock: Annotated[Literal["fast", "slow", "skip"], AnyCase] = "fast"
    """`skip` cuts out s times half the window. A series that runs out repeats its last value."""

    def fault(self, x: Tensor, level: float, draws: Draws, scene: Scene) -> Tensor:
        wrong, steps = _stretch(x, 0.5, draws), x.shape[2]
        if self.clock == "skip":
            ahead = (wrong.cumsum(1) > 0) * round(level * steps / 2)
        else:
            ahead = wrong.cumsum(1) * (4 * level if self.clock == "fast" else -level)
        time = (torch.arange(steps, device=x.device) + ahead).clamp(0, steps - 1).float()
        return _at(x, time.floor().long()).lerp(_at(x, time.ceil().long()), time.frac()[:, None])


def _stretch(x: Tensor, share: float, draws: Draws) -> Tensor:
    """(N, steps): a run of steps at a random place after the first."""
    steps = x.shape[2]
    length = min(round(share * steps), steps - 1)
    since = torch.arange(steps, device=x.device) - 1 - draws.integer(steps - length, 1)
    return (since >= 0) & (since < length)


def _at(x: Tensor, steps: Tensor) -> Tensor:
    return x.gather(2, steps[:, None].expand_as(x))


def _filled(x: Tensor, missing: Tensor, way: str) -> Tensor:
    """The first step is never missing. After the last known step, interpolation holds."""
    end, step = x.shape[2], torch.arange(x.shape[2], device=x.device)
    before = torch.where(missing, 0, step).cummax(1).values
    if way == "hold":
        return _at(x, before)
    after = torch.where(missing, end, step).flip(1).cummin(1).values.flip(1)
    after = torch.where(after == end, before, after)
    return _at(x, before).lerp(_at(x, after), ((step - before) / (after - before).clamp(min=1))[:, None])
