"""A command is killed, finds its disk full, has company, or finds its cache damaged. It gives the right answer or
names the cause, the old file stays whole, and the next run works."""

import re
import shutil
import signal
from dataclasses import dataclass

import numpy as np
import pytest

from tests.faults.commands import COMMANDS, Command, make_inputs, starter
from tests.faults.damage import DAMAGE
from tests.faults.running import Fault
from tests.store.mock_hub import MockHub
from woodstar.store import cache_folder

MOST_STEPS = 5  # of one command that are tried, evenly spread
LONGEST = "quantize to a size"  # it takes seconds, and writes its entry as `tune` does


def names(*quick, among=tuple(name for name in COMMANDS if name != LONGEST)):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in among]


@dataclass
class Trial:
    """A command, and what it does when nothing is in its way."""

    command: Command
    start: object
    cache: object
    out: str
    written: bytes | None
    steps: int
    largest: int

    def run(self, folder, fault=None):
        return self.start(folder, self.cache if self.command.output else folder / "cache", fault)()

    def assert_right(self, outcome, folder):
        assert outcome.status == 0, outcome.err
        assert self.command.is_timed or outcome.out == self.out
        assert not self.command.output or (folder / self.command.output).read_bytes() == self.written

    def assert_tidy(self, folder):
        """huggingface_hub's own unfinished files, whose names are random, are not ours to remove."""
        ours = [x.name for x in folder.iterdir() if x.name not in (self.command.output, "cache")]
        ours += [x.name for x in folder.rglob("*") if re.search(r"woodstar\.(incomplete|[0-9a-f]{16})$", x.name)]
        assert ours == []


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    inputs, hub, trials = make_inputs(tmp_path_factory.mktemp("inputs")), MockHub(), {}
    hub.push({file.name: file.read_bytes() for file in (inputs / "folder").iterdir()})

    def make(command):
        start, folder = starter(command, inputs, hub), tmp_path_factory.mktemp("usual")
        cache = tmp_path_factory.mktemp("cache") if command.output else folder / "cache"
        usual = start(folder, cache)()
        assert usual.status == 0, usual.err
        written = (folder / command.output).read_bytes() if command.output else None
        largest = max(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        return Trial(command, start, cache, usual.out, written, usual.steps, largest)

    yield lambda name: trials.get(name) or trials.setdefault(name, make(COMMANDS[name]))
    hub.stop()


def faults(trial, kills):
    steps = np.linspace(1, trial.steps - 1, MOST_STEPS).round().astype(int).tolist() if trial.steps > 1 else []
    steps, sizes = sorted(set(steps)), [trial.largest // 2, trial.largest - 1]
    return [Fault(kills, step=step) for step in steps] + [Fault(kills, size=size) for size in sizes]


def meet(trial, folder, fault):
    """Returns whether the fault was felt."""
    folder.mkdir()
    if output := trial.command.output:
        (folder / output).write_bytes(old := trial.written + b"\n")
    outcome = trial.run(folder, fault)
    if fault.kills:
        assert outcome.status in (-signal.SIGKILL, -signal.SIGXFSZ), (fault, outcome)
    elif outcome.status:
        assert outcome.status == 1, (fault, outcome)
        message = outcome.err.splitlines()[-1]
        assert re.search("No space left on device|File too large", message), (fault, outcome)
        assert re.search(f"{re.escape(output or str(folder))}|owner/name", message) and "fault in" not in message
        assert not list(folder.glob("*.incomplete"))
    else:
        trial.assert_right(outcome, folder)
    assert not output or (folder / output).read_bytes() in (old, trial.written), fault
    trial.assert_right(trial.run(folder), folder)
    trial.assert_tidy(folder)
    return bool(outcome.status) or "can't hold" in outcome.err


@pytest.mark.parametrize("kills", [True, False], ids=["killed", "full"])
@pytest.mark.parametrize("name", names("vocab convert"))
def test_a_fault_at_several_points(trial_of, tmp_path, name, kills):
    trial = trial_of(name)
    felt = [meet(trial, tmp_path / str(number), x) for number, x in enumerate(faults(trial, kills))]
    assert any(felt)


@pytest.mark.parametrize("kills", [True, False], ids=["killed", "full"])
@pytest.mark.parametrize("name", ["run", "prompt cache"])
def test_a_fault_in_the_largest_file(trial_of, tmp_path, name, kills):
    trial = trial_of(name)
    assert meet(trial, tmp_path / "work", Fault(kills, size=trial.largest // 2))


@pytest.mark.parametrize("name", names("run"))
def test_two_at_once_on_an_empty_cache(trial_of, tmp_path, name):
    trial, folders = trial_of(name), [tmp_path / "one", tmp_path / "other"]
    waits = [trial.start(folder, tmp_path / "cache") for folder in folders]
    for folder, outcome in zip(folders, [wait() for wait in waits], strict=True):
        trial.assert_right(outcome, folder)
        assert "damaged" not in outcome.err and "can't hold" not in outcome.err


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        pytest.param(name, damage, marks=[] if (name, damage) == ("run", "middle bit") else pytest.mark.slow)
        for name, command in COMMANDS.items()
        for damage in DAMAGE
        if command.fills and (name != LONGEST or damage == "middle bit")
    ],
)
def test_a_damaged_cache(trial_of, tmp_path, name, damage):
    """tests/store has damage to the records."""
    trial, cache = trial_of(name), tmp_path / "cache"
    shutil.copytree(trial.cache, cache)  # with the files' times
    entries = [entry for entry in cache_folder.list_entries(cache) if entry.record.kind in trial.command.fills]
    assert {entry.record.kind for entry in entries} == set(trial.command.fills)
    before = {entry.path: entry.path.read_bytes() for entry in entries if entry.record.kind != "tuning"}
    for entry in entries:
        DAMAGE[damage](entry.path)
    trial.assert_right(trial.start(tmp_path / "work", cache)(), tmp_path / "work")
    assert {path: path.read_bytes() for path in before} == before
