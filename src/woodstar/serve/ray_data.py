"""Computes a job's parts on a Ray cluster. The driver reads the input and writes the output."""

import logging
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import ray

from woodstar.errors import WoodstarError
from woodstar.progress import note
from woodstar.ranking.batch.running import Model, Results, Runner

# In a window. Its last parts leave some cores idle, and the driver holds all of it in memory.
_PARTS_FOR_EACH_TASK = 8
_MOST_PARTS = 512


class RayRunner(Runner[Model]):
    """Ray runs a lost task again. A part's results are taken once, by its number."""

    def __init__(self, load: Callable[[], Model], output: str | None, address: str, threads: int) -> None:
        super().__init__(load, output)
        if address in ("", "local"):
            raise WoodstarError("--ray joins a running cluster. Give auto, or its head's HOST:PORT.")
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise WoodstarError(f"Cannot join the Ray cluster at {address}: {error}") from None
        nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
        slots = sum(int(node["Resources"].get("CPU", 0)) // threads for node in nodes if node["Alive"])
        self.window, self._threads = min(_MOST_PARTS, _PARTS_FOR_EACH_TASK * max(1, slots)), threads
        if not slots:
            note(f"No node has {threads} CPUs for a task. The job waits for one.")
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    def _compute(
        self, work: Callable[[Model, Any], Results], parts: Mapping[int, Any]
    ) -> Iterator[tuple[int, Results]]:
        rows = [{"at": at, "part": pickle.dumps(part)} for at, part in parts.items()]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        task = partial(_compute_row, pickle.dumps(self._load), work)
        try:
            for row in dataset.map(task, num_cpus=self._threads).iter_rows():
                outcome = pickle.loads(row["outcome"])
                if isinstance(outcome, str):
                    raise WoodstarError(outcome)
                yield row["at"], outcome
        except ray.exceptions.RayError as error:
            raise WoodstarError(f"The Ray cluster failed the job: {str(error).strip().splitlines()[-1]}") from None


@lru_cache(maxsize=1)
def _loaded(load: bytes) -> Any:
    """Ray reuses a worker's process for the tasks of one job."""
    return pickle.loads(load)()


def _compute_row(load: bytes, work: Callable[[Any, Any], Results], row: dict[str, Any]) -> dict[str, Any]:
    outcome: Results | str
    try:
        outcome = work(_loaded(load), pickle.loads(row["part"]))
    except WoodstarError as error:
        outcome = str(error)
    return {"at": row["at"], "outcome": pickle.dumps(outcome)}
