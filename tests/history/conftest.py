import pytest

from tests.history.ledger import Ledger


@pytest.fixture
def ledger(project):
    return Ledger(project).start()


@pytest.fixture
def staged_ledger(project):
    return Ledger(project, virtual=True).start()
