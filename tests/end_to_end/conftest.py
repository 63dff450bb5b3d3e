import pytest
from support.manual import marked_for


@pytest.fixture
def marked(request):
    """The code of the manual's blocks that are marked `run by:` this test."""
    found = marked_for(request.node.originalname)
    assert found, "No block of the manual names this test."
    return found
