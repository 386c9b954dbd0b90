import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

# Set before any test imports Prefect or MLflow, so that none touches the developer's own state or servers.
_home = TemporaryDirectory(ignore_cleanup_errors=True)
for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_"))]:
    del os.environ[name]
os.environ.update(PROOFMARK_HOME=_home.name, PREFECT_PROFILES_PATH=f"{_home.name}/profiles.toml")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # The workers already fill the cores.
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # It logs at exit, to a closed stream.

import proofmark  # noqa: E402, F401 (switches telemetry off)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, so they go to one worker."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    # The group that shares the servers takes longest, so it starts first.
    items.sort(key=lambda item: item.get_closest_marker("xdist_group").args != ("stack",))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder
