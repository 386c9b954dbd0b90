"""The Prefect flows. Each reads as a short list of tasks."""
