import pytest

from tests.report.runs import write_images


@pytest.fixture(scope='session')
def paths(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp('images'), 6)
