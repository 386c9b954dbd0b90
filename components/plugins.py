"""Users' own code: files and modules that define methods, and `file.py:name` references to functions."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from proofmark.components.errors import InputError, suggest
from proofmark.components.models.guards import blamed
from proofmark.components.registry import Method
from proofmark.components.settings import from_spec_folder

_TRUSTED: ContextVar[bool] = ContextVar("trusted", default=False)


@contextmanager
def trusting(trust_code: bool) -> Iterator[None]:
    """Within this, a spec may name code. Only the caller of a flow can grant that, never the spec."""
    token = _TRUSTED.set(trust_code or _TRUSTED.get())
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def is_trusted() -> bool:
    return _TRUSTED.get()


def anchored(place: str, info: ValidationInfo) -> str:
    """A file's absolute path, or a module's name as it is."""
    return str(from_spec_folder(Path(place), info)) if place.endswith(".py") else place


def load(place: str) -> ModuleType:
    """Run a `.py` file, or import a module, which registers the methods that it defines."""
    if not _TRUSTED.get():
        raise InputError(f"{place} is code, which the spec would run. Pass --trust-code if you trust it.")
    with blamed(f"The plugin {place} cannot be loaded"):
        if place.endswith(".py"):
            return _run_file(Path(place))
        with _keeping_built_ins(place):
            return import_module(place)


def resolve(reference: str) -> Any:
    """What `file.py:name` or `module:name` names."""
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f"'{reference}' is not a reference to code, such as mine.py:function.")
    names = vars(load(place))
    if name not in names:
        raise InputError(f"{place} defines no '{name}'. {suggest(name, (n for n in names if n[0] != '_'))}")
    return names[name]


def file_of(place: str) -> Path:
    return Path(str(load(place).__file__))


def is_users(method: Method | type[Method]) -> bool:
    return not method.__module__.startswith("proofmark.components.")


def answering_for(method: Method) -> AbstractContextManager[None]:
    """A failure in a user's method is bad input, and one in ours is our fault."""
    return blamed(f"The {method.family} '{method.method}' fails") if is_users(method) else nullcontext()


@contextmanager
def importing_beside(file: Path) -> Iterator[None]:
    """A trusted file may import its neighbours, as a script does."""
    sys.path.insert(0, str(file.parent))
    try:
        yield
    finally:
        sys.path.remove(str(file.parent))


def _run_file(path: Path) -> ModuleType:
    """Once for each content, and from that content, so that neither a cache nor a stale class can answer."""
    source = path.read_bytes()
    name = f"proofmark_plugin_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with _keeping_built_ins(str(path)), importing_beside(path):
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _keeping_built_ins(place: str) -> Iterator[None]:
    """A report that says `pgd` must mean our PGD."""
    ours = [
        method
        for family in Method.__subclasses__()
        for method in family.registered().values()
        if not is_users(method)
    ]
    try:
        yield
    finally:
        replaced = [method for method in ours if method not in method.registered().values()]
        for method in replaced:
            method.__pydantic_init_subclass__()
    if replaced:
        name = replaced[0].model_fields["method"].default
        raise InputError(
            f"{place} redefines the built-in {replaced[0].family} '{name}'. Choose another name."
        )


def _checked_reference(reference: str, info: ValidationInfo) -> str:
    place, colon, name = reference.rpartition(":")
    reference = anchored(place, info) + colon + name
    if not callable(resolve(reference)):
        raise ValueError(f"{reference} is not a function")
    return reference


Function = Annotated[str, AfterValidator(_checked_reference)]
"""A setting that names a function as `file.py:name` or `module:name`."""
