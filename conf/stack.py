"""How to reach the servers of `proofmark up`, which it leaves in a file for other processes."""

from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil
from pydantic import BaseModel, Field, ValidationError

from proofmark.components.errors import InputError
from proofmark.conf.home import home

USER = "proofmark"


class Connection(BaseModel):
    prefect: str
    """The address of Prefect's UI."""
    mlflow: str
    password: str = Field(repr=False)
    mlflow_login: bool
    artifacts: str | None
    """The folder that the MLflow server keeps artifacts in, as a URI. None if the server is the user's own."""
    pid: int
    started: float
    """With the pid it names the launcher, since the system reuses pids."""

    @property
    def prefect_api(self) -> str:
        return f"{self.prefect}/api"

    @property
    def login(self) -> str:
        return f"{USER}:{self.password}"

    @property
    def mlflow_environment(self) -> dict[str, str]:
        login = {"MLFLOW_TRACKING_USERNAME": USER, "MLFLOW_TRACKING_PASSWORD": self.password}
        return (login if self.mlflow_login else {}) | {"PROOFMARK_SERVED_ARTIFACTS": self.artifacts or ""}

    @property
    def environment(self) -> dict[str, str]:
        """The settings of a process that works for these servers."""
        return self.mlflow_environment | {
            "PREFECT_API_URL": self.prefect_api,
            "PREFECT_API_AUTH_STRING": self.login,
            "MLFLOW_TRACKING_URI": self.mlflow,
        }


def stack_folder() -> Path:
    folder = home() / "stack"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def connection_file() -> Path:
    return home() / "stack" / "connection.json"


def write_private(path: Path, text: str) -> None:
    """Whole or absent, and never readable by others."""
    with NamedTemporaryFile("w", dir=path.parent, delete=False, encoding="utf-8") as draft:
        draft.write(text)
    Path(draft.name).replace(path)


def read_connection(path: Path) -> Connection:
    try:
        return Connection.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError:
        raise InputError(f"{path} is not the connection.json that `proofmark up` writes.") from None


def running_stack() -> Connection | None:
    """The servers of this PROOFMARK_HOME. A launcher that was killed leaves its file behind."""
    try:
        connection = read_connection(connection_file())
        return connection if abs(start_of(connection.pid) - connection.started) < 1 else None
    except (InputError, psutil.Error):
        return None


def start_of(pid: int) -> float:
    """When a live process started, in seconds since boot, which a change of the clock does not move."""
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise psutil.ZombieProcess(pid)
    return process.create_time() - psutil.boot_time()


def same_server(first: str, second: str) -> bool:
    return (
        len({address.rstrip("/").replace("//localhost", "//127.0.0.1") for address in (first, second)}) == 1
    )
