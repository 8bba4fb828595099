"""The state of the latest finished request, from which a prompt that begins alike can start."""

import numpy as np

from woodstar.llm.requests import Generation
from woodstar.runtime import _native


class KeptPrefix:
    """For the thread that holds the turn. Whenever there is a sequence, it is right as far as `_tokens` go."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._sequence: _native.Sequence | None = None

    def keep(self, request: Generation) -> None:
        if request.sequence is not None:
            self.forget()
            self._sequence = request.sequence.fork()
            self._tokens = request.tokens[: min(request.sequence.length, request.settled)]

    def forget(self) -> None:
        self._tokens = []
        self._sequence = None

    def lend(self, request: Generation, *, alone: bool) -> None:
        """Give the request a sequence with the longest prefix that they share, if there is one."""
        count = min(len(self._tokens), request.settled)
        differences = np.flatnonzero(np.not_equal(self._tokens[:count], request.tokens[:count]))
        shared = int(differences[0]) if len(differences) else count
        if alone:
            # This request will take our place, so what it can't use need not stay in memory beside it.
            del self._tokens[shared:]
            if not (shared and self._sequence is not None and self._sequence.rewind(shared)):
                self.forget()
        if shared and self._sequence is not None:
            loan = self._sequence.fork()
            if loan.rewind(shared):
                request.sequence, request.cached = loan, shared
