"""Which frequencies a model of time series is sensitive to."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from proofmark.components.perturbations.perturbation import Perturbation
from proofmark.components.registry import Needs
from proofmark.components.settings import Number
from proofmark.components.studies.study import Outcome, Plot, Study

if TYPE_CHECKING:
    from proofmark.components.studies.bench import Bench


class FrequencyResponse(Study):
    """Noise of one strength in each of several bands."""

    needs: ClassVar[Needs] = Needs(data=("series",))
    reports_metrics: ClassVar[bool] = True
    method: str = "frequency_response"

    level: Annotated[Number, Field(gt=0)] = 0.3
    """The noise's RMS, in deviations of each channel."""
    bands: Annotated[int, Field(ge=1, le=200)] = 6

    def run(self, bench: Bench) -> Outcome:
        frequencies, outcome, curve = np.fft.rfftfreq(bench.subject.data.shape[1]), Outcome(), []
        for band in np.array_split(frequencies, min(self.bands, len(frequencies))):
            noise = Perturbation.named("frequency_noise").model_validate({"band": band[[0, -1]].tolist()})
            part = f"{band[0]:.3g} to {band[-1]:.3g}"
            condition = bench.run(
                f"{self.label}: {part}", self.level, partial(bench.bind(noise), level=self.level)
            )
            measured = bench.measure(condition, self.label, part)
            outcome.figures += measured
            curve.append((float(band.mean()), measured[0].value))
        series = {
            "with noise": curve,
            "clean": [(at, bench.view(bench.clean).value(bench.metrics[0])) for at, _ in curve],
        }
        outcome.plots.append(
            Plot(
                title="Frequency response",
                across="cycles per step",
                up=bench.metrics[0].method,
                series=series,
            )
        )
        return outcome
