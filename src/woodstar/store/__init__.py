"""What a MODEL name means, downloads, and the cache."""

from woodstar.store.source import Source, is_ranking_model, resolve, resolve_ranking

__all__ = ["Source", "is_ranking_model", "resolve", "resolve_ranking"]
