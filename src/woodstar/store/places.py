"""Where the caches are. A place is None when it would be in a home folder and there is none."""

import os
from pathlib import Path


def cache_folder() -> Path | None:
    return _setting("WOODSTAR_CACHE") or _user_cache("woodstar")


def download_folders() -> list[Path]:
    """Hugging Face's own cache, which other programs share, and then ours, for when that one can't be written.

    The rules are huggingface_hub's, which is too slow to import for a model that is already here.
    """
    home = _setting("HF_HOME") or _user_cache("huggingface")
    shared = _setting("HF_HUB_CACHE") or _setting("HUGGINGFACE_HUB_CACHE") or (home and home / "hub")
    ours = cache_folder()
    return [folder for folder in (shared, ours and ours / "downloads") if folder]


def _setting(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return _expand(value) if value else None


def _user_cache(program: str) -> Path | None:
    base = os.environ.get("XDG_CACHE_HOME", "")
    # The XDG specification says to ignore a relative path.
    return Path(base, program) if base.startswith("/") else _expand(f"~/.cache/{program}")


def _expand(path: str) -> Path | None:
    try:
        return Path(os.path.expandvars(path)).expanduser().absolute()
    except RuntimeError:  # neither HOME nor the password file names a home
        return None
