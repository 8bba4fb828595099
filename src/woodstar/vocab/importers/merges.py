"""The two ways in which files give merges: as a list in order, or as a score for each token."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from woodstar.errors import WoodstarError
from woodstar.vocab.container import limit
from woodstar.vocab.image import MAX_MERGES, MAX_TOKEN_BYTES

Merges = list[tuple[int, int, int, int]]


def listed_merges(listed: Sequence[Any], ids: Mapping[str, int], continuation: str = "") -> Merges:
    """Each is a pair of tokens, or one string with a space between them. The second loses its `continuation`."""
    limit(len(listed), MAX_MERGES, "merges")
    merges: Merges = []
    for merge in listed:
        try:
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            merges.append((ids[left], ids[right], ids[left + right[len(continuation) :]], len(merges)))
        except KeyError as error:
            raise WoodstarError(f"the merge {merge!r:.80} needs the token {error!s:.80}, which is missing") from None
        except (TypeError, ValueError):
            raise WoodstarError(f"the merge {merge!r:.80} is not a pair of tokens") from None
    return merges


def scored_merges(scores: Sequence[float], ids: Mapping[str, int]) -> Merges:
    """SentencePiece joins any two neighbours that spell a token, the best score first and then the leftmost."""
    limit(max(map(len, ids), default=0), MAX_TOKEN_BYTES, "characters in one token")
    best_first = sorted({scores[id] for id in ids.values()}, reverse=True)
    ranks = {score: rank for rank, score in enumerate(best_first)}
    # A converter that had no scores writes one for all. The ids are in the order of training, so they serve instead.
    has_scores = len(ranks) > 1
    merges = (
        (left, right, id, ranks[scores[id]] if has_scores else id)
        for token, id in ids.items()
        for cut in range(1, len(token))
        if (left := ids.get(token[:cut])) is not None and (right := ids.get(token[cut:])) is not None
    )
    return list(islice(merges, MAX_MERGES + 1))  # which is enough to be refused
