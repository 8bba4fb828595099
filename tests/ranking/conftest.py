import pytest

from woodstar.store import places


@pytest.fixture
def no_cache(monkeypatch):
    """An entry is synced to disk, which takes longer than compiling a tiny model."""
    monkeypatch.setattr(places, "cache_folder", lambda: None)
