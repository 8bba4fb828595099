"""The right to use a model's native state, which one thread has at a time."""

import os
import time
from collections.abc import Callable
from threading import RLock, get_ident
from typing import TypeVarTuple
from weakref import WeakSet

Ts = TypeVarTuple("Ts")

_turns: WeakSet["Turn"] = WeakSet()
forking: set[int] = set()  # the threads that are waiting to fork


class Turn:
    """Unlike a lock, it is never waited for, so finalizers may try it, and Ctrl-C can't leave it taken.

    A fork happens between turns, so that the child inherits whole state.
    """

    def __init__(self) -> None:
        self._holder: int | None = None
        self._claiming = RLock()
        _turns.add(self)

    def attempt(self, action: Callable[[*Ts], None], *arguments: *Ts) -> bool:
        """Run `action`, unless the turn is taken, even by this thread."""
        if self._holder is not None:
            return False
        me = get_ident()
        try:
            with self._claiming:
                if self._holder is not None or forking:
                    return False
                self._holder = me
            action(*arguments)
            return True
        finally:
            # Python handles signals only at calls and loops, and there are none here.
            if self._holder == me:
                self._holder = None


def _before_fork() -> None:
    forking.add(get_ident())
    for turn in list(_turns):
        while turn._holder not in (None, get_ident()):
            time.sleep(0.001)


def _in_parent() -> None:
    forking.discard(get_ident())


def _in_child() -> None:
    forking.clear()
    for turn in _turns:
        turn._claiming = RLock()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
