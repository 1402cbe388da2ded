import pytest

from firma_net.learning.workers import Workers


@pytest.fixture(scope="package")
def workers():
    with Workers(0) as thread:
        yield thread
