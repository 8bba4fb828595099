import tarfile

import pytest

from tests.serve.ranking.helpers import ARCHIVE, try_here
from woodstar.serve.ranking.trial import Trials


@pytest.fixture(scope="module", autouse=True)
def quick_trials():
    """A server that runs as a command still has the real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trials, "_try", try_here)
        yield


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    """What golden/make.py wrote."""
    folder = tmp_path_factory.mktemp("shop")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder
