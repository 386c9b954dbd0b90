"""What the format check found."""

from pydantic import BaseModel


class Findings(BaseModel):
    facts: dict[str, str] = {}
    """A readable label for each thing found, and its value."""
    warnings: list[str] = []
    """What looks like a mistake, each with its cure."""
