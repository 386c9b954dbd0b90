import pytest

from proofmark.components import registry
from proofmark.components.plugins import is_users
from proofmark.components.verification.graph.rules import RULES


@pytest.fixture(autouse=True)
def forgetting_plugins():
    """Other tests hold the registry to the built-in methods."""
    rules = dict(RULES)
    yield
    for methods in registry._REGISTERED.values():
        for name in [name for name, method in methods.items() if is_users(method)]:
            del methods[name]
    RULES.clear()
    RULES.update(rules)
