"""The Prefect flows. Each reads as a short list of tasks."""

import proofmark.tasks  # noqa: F401 (it sets the defaults that must precede any import of Prefect)
