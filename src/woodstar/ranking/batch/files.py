"""Opens a table by its name's ending."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from woodstar.errors import WoodstarError
from woodstar.ranking.batch.csv_table import CsvTable
from woodstar.ranking.batch.json_table import JsonTable
from woodstar.ranking.batch.npz_table import NpzTable
from woodstar.ranking.batch.table import Table, TextOptions
from woodstar.ranking.extra import needing_extra

STANDARD_INPUT = "-"
FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_WORKBOOKS = (".xlsx", ".xls", ".ods")


@contextmanager
def open_table(name: str, wanted: Collection[str], options: TextOptions) -> Iterator[Table]:
    """A name with no ending that we know is CSV. `wanted` has the columns to look for, to tell its header by."""
    ending = Path(name.lower().removesuffix(".gz")).suffix
    if ending in _WORKBOOKS:
        raise WoodstarError(f"{name} is a workbook. Save its sheet as CSV UTF-8.")
    is_path = name != STANDARD_INPUT
    try:
        file = open(name if is_path else 0, "rb", closefd=is_path)  # noqa: SIM115 (only opening is in the `try`)
    except OSError as error:
        raise WoodstarError(f"{name} can't be read: {error.strerror}.") from None
    with file:
        match FORMATS.get(ending):
            case "jsonl":
                yield JsonTable(name, file)
            case "npz":
                yield NpzTable(name, file)
            case "parquet":
                with needing_extra(f"Reading {name}"):
                    from woodstar.ranking.batch.parquet_table import ParquetTable
                yield ParquetTable(name, file)
            case _:
                yield CsvTable(name if is_path else "Standard input", file, wanted, options)
