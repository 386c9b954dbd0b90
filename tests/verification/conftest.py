import pytest

from proofmark.components.verification.properties import check_property
from proofmark.components.verification.questions import Property


@pytest.fixture
def write(tmp_path):
    """Writes assertions, after the declarations, to a VNN-LIB file."""

    def write(body, inputs=1, outputs=2, name="property.vnnlib"):
        names = [f"X_{i}" for i in range(inputs)] + [f"Y_{j}" for j in range(outputs)]
        path = tmp_path / name
        path.write_bytes(("".join(f"(declare-const {name} Real)\n" for name in names) + body).encode())
        return path

    return write


@pytest.fixture
def check(write):
    def check(model, body, method="auto", inputs=1, outputs=2, timeout=20, replay=None):
        question = Property(vnnlib=write(body, inputs, outputs), method=method, timeout=timeout)
        return check_property(question, model, replay)

    return check
