"""Digests of the code that a result depends on."""

import secrets
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from proofmark.components.plugins import is_trusted
from proofmark.components.reporting.hashes import sha256
from proofmark.conf.jobs.files import digest_of, last_change
from proofmark.conf.spec import Spec


def shared_code(spec: Spec) -> str:
    """What a worker must have installed, exactly: Proofmark, and the modules that the spec names."""
    modules = [place.partition(".")[0] for place in spec.code if not place.endswith(".py")]
    return digest_of([version("proofmark"), _OURS, *map(_package, modules)])


def local_code() -> str:
    """The installed libraries and, if users' code may run, whatever of theirs it has imported."""
    files = _users_files() if is_trusted() else []
    if files and last_change(files) > psutil.Process().create_time() * 1e9:
        return secrets.token_hex()  # This process may have imported what the file no longer says.
    return digest_of([_LIBRARIES, _sources(files)])


@cache
def _package(name: str) -> str:
    """Cached as the import is, so that a long-lived process answers for the code that it runs."""
    module = import_module(name)
    folders = getattr(module, "__path__", None)
    return _sources(
        [file for folder in folders for file in Path(folder).rglob("*.py")]
        if folders
        else [Path(str(module.__file__))]
    )


def _sources(files: Iterable[Path]) -> str:
    return digest_of(sorted((file.name, sha256(file)) for file in files if file.is_file()))


def _users_files() -> list[Path]:
    files = {
        vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if not name.startswith("proofmark") and hasattr(module, "__dict__")
    }
    own = (Path(file) for file in files if isinstance(file, str) and not _is_installed(file))
    return [file for file in own if file.is_file()]


def _is_installed(file: str) -> bool:
    return "-packages/" in file or file.startswith(_PYTHONS_OWN)


_PYTHONS_OWN = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"))
# Taken on import, since the files may be replaced under a running process.
_OURS = [_package("proofmark.components"), _package("proofmark.conf")]
_LIBRARIES = sorted({found.name for folder in sys.path for found in Path(folder).glob("*.dist-info")})
