import pytest


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    path = tmp_path / "my cache 缓存"
    monkeypatch.setenv("WOODSTAR_CACHE", str(path))
    monkeypatch.delenv("WOODSTAR_CACHE_SIZE", raising=False)
    return path


@pytest.fixture
def homeless(monkeypatch):
    """As in a container that runs under a bare user id."""

    def no_such_user(uid):
        raise KeyError(uid)

    for variable in ("HOME", "XDG_CACHE_HOME", "WOODSTAR_CACHE", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", no_such_user)
