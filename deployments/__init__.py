"""What runs the flows on a Prefect server."""
