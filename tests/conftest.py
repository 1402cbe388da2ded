from pathlib import Path

import pytest

from firma_net.learning.workers import Workers

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference answers and real data that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the reference answers and real data in ../shared are absent")
    return SHARED


@pytest.fixture(scope="module")
def workers():
    with Workers(0) as thread:
        yield thread
