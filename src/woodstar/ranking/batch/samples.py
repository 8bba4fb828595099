"""Requests to measure a model with: a file's first batches, or else made-up ones."""

from itertools import islice

from woodstar.errors import WoodstarError
from woodstar.ranking.batch.made_up import made_up_request
from woodstar.ranking.batch.scoring import BATCH_ROWS, Job, read_requests
from woodstar.ranking.profiling import Request
from woodstar.ranking.ranker import Ranker
from woodstar.ranking.requests import choose_signature, convert

MOST_REQUESTS = 64
_LIST_LENGTH = 8


def sample_requests(ranker: Ranker, file: str | None, batch_size: int | None, signature: str | None) -> list[Request]:
    """The model takes each. They are in its own types, so that converting them is not measured."""
    chosen = choose_signature(ranker.signatures, signature)
    if file is None:
        requests = [made_up_request(chosen, batch_size or BATCH_ROWS, _LIST_LENGTH)]
        subject = "made-up rows, so give it real ones with --input"
    else:
        requests = list(islice(read_requests(chosen, Job(file, batch_size=batch_size)), MOST_REQUESTS))
        subject = f"a row of {file}, which `woodstar predict` will find"
    if not requests:
        raise WoodstarError(f"{file} has no rows.")
    try:
        for request in requests:
            ranker.run(request, signature)
    except WoodstarError as error:
        raise WoodstarError(f"The model refuses {subject}. {error}") from None
    specs = {spec.name: spec for spec in chosen.inputs}
    return [{name: convert(x, specs[name]).copy() for name, x in each.items()} for each in requests]
