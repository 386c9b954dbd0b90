"""An HTML page that needs no other file, no script and no network."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from proofmark.components.reporting import wording


@cache
def _environment() -> Environment:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # A template is rendered once, so folding its constants costs more than it saves.
    )
    pages.globals["wording"] = wording
    return pages


def write_page(path: Path, template: str, **content: Any) -> None:
    """`template` is a file of `templates/` that extends `base.html`. Whatever it prints is escaped."""
    page = _environment().get_template(template).render(content)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
