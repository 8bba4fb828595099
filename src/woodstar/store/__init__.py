"""What a MODEL name means, downloads, and the cache."""

from woodstar.store.source import Source, resolve

__all__ = ["Source", "resolve"]
