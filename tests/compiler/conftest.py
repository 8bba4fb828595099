from tests.runtime.conftest import runner

__all__ = ["runner"]
