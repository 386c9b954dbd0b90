"""What runs the flows on a Prefect server."""

import proofmark.tasks  # noqa: F401 (it sets the defaults that must precede any import of Prefect)
