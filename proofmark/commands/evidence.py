"""Commands that read run folders."""

import typer

app = typer.Typer()
