"""The Prefect server that a process starts for itself when there is no other."""

import secrets
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache
from typing import Any

from prefect import context
from prefect.settings import get_current_settings

from proofmark.conf.stack import USER

_starting = threading.Lock()
_awaited: list[Future[None]] = []
"""The start that nobody has waited for yet, if any."""


@cache
def login_settings() -> dict[Any, str]:
    """Without a password it answers anything that reaches loopback."""
    own = get_current_settings().server.api.auth_string
    login = own.get_secret_value() if own else f"{USER}:{secrets.token_hex(16)}"
    updates: dict[Any, str] = {"api.auth_string": login, "server.api.auth_string": login}
    # The server lives as long as the process, and the user's own flows share it.
    root = context.GLOBAL_SETTINGS_CONTEXT
    if not root.settings.api.url:
        settings = root.settings.copy_with_update(updates)
        context.GLOBAL_SETTINGS_CONTEXT = context.SettingsContext(profile=root.profile, settings=settings)
    return updates


def start(wait: bool = True) -> None:
    """A signal to the process group would end the server too, and the run would retry for minutes to reach it."""
    from prefect.server.api.server import SubprocessASGIServer

    with _starting:
        server = SubprocessASGIServer()
        if get_current_settings().server.ephemeral.enabled and not (server.running or _awaited):
            _awaited.append(started := Future[None]())
            threading.Thread(target=copy_context().run, args=(_keep, server, started), daemon=True).start()
        if wait and _awaited:
            _awaited.pop().result()


def _keep(server: Any, started: Future[None]) -> None:
    """The server inherits this thread's deafness to Ctrl-C. If anything else ends it, it is started again."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        server.start()
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(None)
    while _wanted(server):
        process = server.server_process
        # The shell's input closes when this process ends, even by SIGKILL.
        command = ["sh", "-c", f"read _; kill {process.pid}"]
        guard = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )
        while process.poll() is None:
            time.sleep(1)
        guard.kill()
        guard.communicate()
        time.sleep(1)  # If Prefect stopped it on purpose, it says so a moment later.
        if _wanted(server):
            server.running = False
            server.start()


def _wanted(server: Any) -> bool:
    return bool(server.running and threading.main_thread().is_alive())
