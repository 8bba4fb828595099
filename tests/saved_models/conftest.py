import shutil
import tarfile

import pytest

from tests.saved_models.graphs import ARCHIVE


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    """A folder for each case of golden/make.py."""
    folder = tmp_path_factory.mktemp("golden")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def copy_of(golden, tmp_path):
    """A golden SavedModel that a test may damage."""
    return lambda name: shutil.copytree(golden / name / "saved_model", tmp_path / name)
