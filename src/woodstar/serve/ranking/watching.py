"""Follows the model config and the version folders, and keeps the right versions loaded."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from time import monotonic

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.serve.ranking import trial
from woodstar.serve.ranking.config import ModelConfig, parse_config, read_config
from woodstar.serve.ranking.folders import find_versions, fingerprint
from woodstar.serve.ranking.noticeboard import Noticeboard
from woodstar.serve.ranking.version import Offer, Version
from woodstar.serve.refusals import as_refusal

_KEPT_STATES = 20  # of a model's versions that are not loaded


class ConfigFile:
    """A change counts once it has stood for `settle` seconds. A bad one leaves the last good one in force."""

    def __init__(self, path: Path, taken: Collection[str], settle: float) -> None:
        self._path, self._taken, self._settle = path, taken, settle
        self._last_good = Noticeboard()  # for a worker that starts while the file is bad
        self._seen, self._since = read_config(path), -inf
        self._judged = ""
        self._adopt(self._seen)

    def reread(self, *, at_once: bool) -> None:
        try:
            text = read_config(self._path)
        except WoodstarError as error:
            return self._refuse(str(error), error)
        if text != self._seen:
            self._seen, self._since = text, monotonic()
        if text != self._judged and (at_once or monotonic() - self._since >= self._settle):
            try:
                self._adopt(text)
                note(f"Read {self._path} again.")
            except WoodstarError as error:
                self._refuse(text, error)
        return None

    def _adopt(self, text: str) -> None:
        self.models, self._judged = parse_config(text, self._path, self._taken), text
        with self._last_good.editing() as notices:
            notices["text"] = text

    def _refuse(self, what: str, error: WoodstarError) -> None:
        if what != self._judged:
            note(f"{error} The last good config stays in force.")
            self._judged = what
            with self._last_good.editing() as notices:
                if "text" in notices:
                    self.models = parse_config(notices["text"], self._path, self._taken)


@dataclass
class _Sighting:
    fingerprint: str
    since: float
    failure: str = ""
    retry: float = -inf


class ModelWatch:
    """One model's folder. `load` takes a version's number, folder and fingerprint."""

    def __init__(self, name: str, load: Callable[[int, Path, str], Version], settle: float) -> None:
        self.offer = Offer(name)
        self._load, self._settle = load, settle
        self._sightings: dict[int, _Sighting] = {}
        self._lacking = ""

    def look(self, config: ModelConfig, *, at_once: bool) -> None:
        """Take the highest versions that work. A label moves, or a version goes, only once the new one is warm."""
        old, folders = self.offer, find_versions(config.path)
        self._note_missing(config, folders)
        looked: dict[int, Version | None] = {}

        def ready(number: int) -> Version | None:
            if number not in looked:
                looked[number] = self._ready(number, folders[number], at_once) if number in folders else None
            return looked[number]

        chosen: list[int] = []
        for number in sorted(folders, reverse=True):
            if len(chosen) != config.latest and (not config.specific or number in config.specific) and ready(number):
                chosen.append(number)
        labels = {label: new if ready(new) else old.labels.get(label, new) for label, new in config.labels.items()}
        default = chosen[0] if chosen else old.default
        kept = {number: looked.get(number) or old.versions.get(number) for number in (*chosen, *labels.values())}
        if not chosen:
            kept = {**old.versions, **kept}
        versions = {number: version for number, version in kept.items() if version}
        self._sightings = {number: seen for number, seen in self._sightings.items() if number in looked}
        self._publish(Offer(old.name, versions, default, labels, self._states(versions, looked, folders)))

    def _note_missing(self, config: ModelConfig, folders: Collection[int]) -> None:
        missing = ", ".join(map(str, sorted({*config.specific, *config.labels.values()} - {*folders})))
        lacking = f"{config.path} has no version {missing or 'folder'}" if missing or not folders else ""
        if lacking and lacking != self._lacking:
            note(f"{lacking}, which {self.offer.name} needs.")
        self._lacking = lacking

    def _ready(self, number: int, folder: Path, at_once: bool) -> Version | None:
        """A version whose files have changed goes on as it was, until it has been loaded again."""
        loaded, present, now = self.offer.versions.get(number), fingerprint(folder), monotonic()
        if loaded and loaded.fingerprint == present:
            return loaded
        seen = self._sightings.get(number)
        if seen is None or seen.fingerprint != present:
            seen = self._sightings[number] = _Sighting(present, now)
        if now < seen.retry or (now - seen.since < self._settle and not at_once):
            return loaded
        self.offer = replace(self.offer, others={**self.offer.others, number: ("LOADING", "")})
        try:
            version = self._load(number, folder, present)
        except Exception as error:
            failure = str(error) if isinstance(error, OSError) else as_refusal(error).message
            if failure != seen.failure:
                note(f"Version {number} of {self.offer.name} is not loaded. {failure}")
            seen.failure, seen.retry = failure, monotonic() + trial.RETRY_SECONDS
            return loaded
        return version if fingerprint(folder) == present else loaded

    def _states(
        self, versions: Mapping[int, Version], looked: Mapping[int, Version | None], folders: Mapping[int, Path]
    ) -> dict[int, tuple[str, str]]:
        ended = [number for number, state in self.offer.others.items() if state == ("END", "")]
        states = dict.fromkeys([*ended, *self.offer.versions], ("END", ""))
        for number in looked:
            seen = self._sightings.get(number) if number in folders else None
            failure = seen.failure if seen else "Its folder does not exist."
            states[number] = "END" if failure else "LOADING", failure
        return dict([item for item in states.items() if item[0] not in versions][-_KEPT_STATES:])

    def _publish(self, offer: Offer) -> None:
        old, self.offer = self.offer, offer
        if old.versions and (old.versions, old.labels) != (offer.versions, offer.labels):
            labels = "".join(f"; {label} is {number}" for label, number in sorted(offer.labels.items()))
            note(f"Serving {offer.name} at version {', '.join(map(str, sorted(offer.versions)))}{labels}.")
