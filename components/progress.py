"""Progress of long work: a bar on a terminal, and whatever else the caller shows it on."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

T = TypeVar("T")
Advance = Callable[[float], None]
Display = Callable[[str], AbstractContextManager[Advance]]
"""Given a description, yields a function that takes each further share of the work, out of 1."""

_console = Console(stderr=True)
_DISPLAY: ContextVar[Display] = ContextVar("display", default=lambda _: nullcontext(lambda _: None))
_PORTION: ContextVar[Advance | None] = ContextVar("portion", default=None)


@contextmanager
def progress(description: str, total: float) -> Iterator[Advance]:
    """Show a bar, and yield the function that advances it. Within a `portion`, that moves the outer bar."""
    if outer := _PORTION.get():
        yield lambda amount: outer(amount / (total or 1))
        return
    with (
        Progress(console=_console, transient=True, disable=not _console.is_terminal) as bar,
        _DISPLAY.get()(description) as show,
    ):
        task = bar.add_task(escape(description), total=total)

        def advance(amount: float) -> None:
            bar.advance(task, amount)
            show(amount / (total or 1))

        yield advance


@contextmanager
def portion(advance: Advance, amount: float) -> Iterator[None]:
    """The work within is worth `amount` of a larger bar."""
    left = amount

    def by_share(share: float) -> None:
        nonlocal left
        step = min(left, share * amount)
        left -= step
        advance(step)

    with _setting(_PORTION, by_share):
        yield
    advance(left)


def shown_on(display: Display) -> AbstractContextManager[None]:
    return _setting(_DISPLAY, display)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
