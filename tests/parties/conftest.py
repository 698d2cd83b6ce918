import pytest
from parties.consortium import Consortium


@pytest.fixture
def group(tmp_path):
    with Consortium(tmp_path) as consortium:
        yield consortium
