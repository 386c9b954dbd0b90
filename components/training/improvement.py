"""What `improve` achieved: the record in `result.json`."""

from pydantic import BaseModel

from proofmark.components.assessment.metrics import Measurement
from proofmark.components.comparison.difference import Difference
from proofmark.components.training.history import History


class Contender(BaseModel):
    """One model, measured under the spec's conditions."""

    name: str
    figures: list[Measurement]
    """The clean figures, then those under each condition."""
    folder: str
    """Where its `samples.parquet` and its files are, relative to the run folder."""
    training: History | None = None
    """None for a model that the user gave."""
    meets: bool = True
    """Whether it meets every requirement."""
    changes: list[Difference] = []
    """From the model before to this one."""


class Registration(BaseModel):
    name: str
    version: str
    aliases: list[str] = []
    withheld: str | None = None
    """Why it did not get the alias `robust`."""


class Improvement(BaseModel):
    before: Contender | None
    """The spec's model or, without one, the same architecture trained plainly. None if that is all there is."""
    after: list[Contender]
    """One for each method."""
    chosen: str
    """The name of the one that the rest of `result.json` is about."""
    registered: Registration | None = None
