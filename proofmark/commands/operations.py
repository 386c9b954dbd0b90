"""Servers, workers, audits and schedules."""

import typer

app = typer.Typer()
