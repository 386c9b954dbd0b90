"""The science. Nothing here knows of Prefect or MLflow."""
