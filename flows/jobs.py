"""The flow that does another run's jobs on the `gpu` pool."""

from proofmark.components.plugins import trusting
from proofmark.flows.definition import flow
from proofmark.tasks.serving import serve


@flow
def jobs(order: str, trust_code: bool = False) -> None:
    """Does the GPU work of another run, which starts it.

    Args:
        order: The MLflow run that holds the jobs and receives their results.
        trust_code: Allow plugins, and model formats that can run code.
    """
    with trusting(trust_code):
        serve(order)
