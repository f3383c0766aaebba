import pytest

from ol_jax.errors import in_command


@pytest.fixture(autouse=True)
def _messages_name_flags():
    """These tests read files as the commands do."""
    with in_command():
        yield
