import pytest


@pytest.fixture
def shop(project):
    """The standard stream on an adopted table, which needs no consumer to join a group."""
    project.with_stream(adopted=True).send(50)
    return project
