"""The Prefect and MLflow servers of `proofmark up`."""

import os
import secrets
import socket
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil

from proofmark.components.errors import InputError
from proofmark.conf.home import home
from proofmark.conf.stack import USER, Connection, same_server, stack_folder, start_of, write_private
from proofmark.deployments.processes import Launcher
from proofmark.tasks.servers import local_store

LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("0.0.0.0", "::")

_PREFECT_DEFAULTS = {
    "PREFECT_SERVER_SERVICES_CANCELLATION_CLEANUP_LOOP_SECONDS": "3",
    "PREFECT_SERVER_SERVICES_CANCELLATION_CLEANUP_CANCELLING_TIMEOUT_SECONDS": "90",
    "PREFECT_SERVER_SERVICES_FOREMAN_LOOP_SECONDS": "5",
    # Relative, so that the UI works under any name of this machine, and through a tunnel.
    "PREFECT_SERVER_UI_API_URL": "/api",
}
_MLFLOW_DEFAULTS = {
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
    "MLFLOW_ALLOW_MODEL_CODE_EXECUTION": "false",
}


def unless_set(defaults: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if name not in os.environ}


def login_file() -> Path:
    return stack_folder() / "login"


def plan(host: str | None, port: int, mlflow_port: int) -> Connection:
    """Where the servers will be. A user who has named an MLflow server of their own keeps it."""
    name = socket.gethostname() if host in _EVERY_ADDRESS else host or LOOPBACK
    base = f"http://[{name}]" if ":" in name else f"http://{name}"
    mlflow, own = f"{base}:{mlflow_port}", os.environ.get("MLFLOW_TRACKING_URI", "")
    serves_mlflow = not own.startswith(("http", "databricks")) or same_server(own, mlflow)
    if serves_mlflow and port == mlflow_port:
        raise InputError("Prefect and MLflow need a port each.")
    if serves_mlflow and host and not find_spec("flask_wtf"):
        raise InputError("--host needs MLflow's login: install Proofmark with the extra `server`.")
    _require_free(host or LOOPBACK, port, "--port")
    if serves_mlflow:
        _require_free(host or LOOPBACK, mlflow_port, "--mlflow-port")
    return Connection(
        prefect=f"{base}:{port}",
        mlflow=mlflow if serves_mlflow else own,
        password=_password(),
        mlflow_login=serves_mlflow and host is not None,
        artifacts=(home() / "artifacts").as_uri() if serves_mlflow else None,
        pid=os.getpid(),
        started=start_of(os.getpid()),
    )


def start_prefect(launcher: Launcher, connection: Connection, host: str | None) -> None:
    port = str(httpx.URL(connection.prefect).port or 80)
    settings = {
        "PREFECT_API_URL": connection.prefect_api,
        "PREFECT_API_AUTH_STRING": connection.login,
        "PREFECT_SERVER_API_AUTH_STRING": connection.login,
    }
    # By default it writes the UI into its installed package, which may be read-only.
    defaults = _PREFECT_DEFAULTS | {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(stack_folder() / "ui")}
    command = ["-m", "prefect", "server", "start", "--host", host or LOOPBACK, "--port", port]
    launcher.start("Prefect", command, unless_set(defaults) | settings)


def start_mlflow(launcher: Launcher, connection: Connection, host: str | None) -> None:
    port = str(httpx.URL(connection.mlflow).port or 80)
    command = ["-m", "mlflow", "server", "--host", host or LOOPBACK, "--port", port, "--workers", "1"]
    command += ["--artifacts-destination", str(connection.artifacts), "--uvicorn-opts=--no-access-log"]
    own = os.environ.get("MLFLOW_TRACKING_URI", "")
    # In the environment, since a database's address may hold its password.
    defaults = _MLFLOW_DEFAULTS | {
        "MLFLOW_BACKEND_STORE_URI": own if own and not own.startswith("http") else local_store()
    }
    if host:
        command += ["--app-name", "basic-auth"]
        defaults |= _mlflow_login(connection, host, port)
    launcher.start("MLflow", command, unless_set(defaults))


def answers(address: str) -> bool:
    try:
        return httpx.get(f"{address}/health", timeout=5).is_success
    except httpx.HTTPError:
        return False


def _mlflow_login(connection: Connection, host: str, port: str) -> dict[str, str]:
    users, settings = stack_folder() / "mlflow-users.db", stack_folder() / "mlflow-login.ini"
    # The cache spares each request a slow password hash.
    write_private(
        settings,
        "[mlflow]\ndefault_permission = NO_PERMISSIONS\nauth_cache_ttl_seconds = 60\n"
        f"database_uri = sqlite:///{str(users).replace('%', '%%')}\n",
    )
    names = {httpx.URL(connection.mlflow).host, "localhost", LOOPBACK}
    if host in _EVERY_ADDRESS:
        cards = psutil.net_if_addrs().values()
        names |= {
            socket.getfqdn(),
            *(one.address for card in cards for one in card if one.family == socket.AF_INET),
        }
    return {
        "MLFLOW_AUTH_CONFIG_PATH": str(settings),
        "MLFLOW_AUTH_ADMIN_USERNAME": USER,
        "MLFLOW_AUTH_ADMIN_PASSWORD": connection.password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
        "MLFLOW_SERVER_ALLOWED_HOSTS": ",".join(f"{name},{name}:*" for name in sorted(names)),
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": ",".join(f"http://{name}:{port}" for name in sorted(names)),
    }


def _password() -> str:
    """It lasts from one start to the next, so that browsers and workers stay logged in."""
    file = login_file()
    if not (file.exists() and file.read_text().strip()):
        (stack_folder() / "mlflow-users.db").unlink(missing_ok=True)  # It holds the old password's hash.
        write_private(file, f"{USER}:{secrets.token_hex(16)}\n")
    return file.read_text().strip().removeprefix(f"{USER}:")


def _require_free(host: str, port: int, option: str) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is unknown"
        raise InputError(
            f"Cannot serve on {host}, port {port}: {cause}. Check --host and {option}."
        ) from error
