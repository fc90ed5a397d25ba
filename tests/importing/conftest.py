import pytest

from tests.importing.handwritten import Handwritten


@pytest.fixture
def handwritten(project):
    with Handwritten(project) as installation:
        yield installation
