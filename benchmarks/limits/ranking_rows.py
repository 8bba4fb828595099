"""The files of rows that `predict` reads. tests/ranking/test_limits.py runs the refusals too."""

import gzip
import zipfile
from functools import partial

from benchmarks.limits.cases import growth, refusal
from benchmarks.limits.ranking_graphs import onnx

ANY_LENGTH = {"nodes": "y = ReduceSum<keepdims = 0>(x, axes)", "ports": "(float[n, m] x) => (float[n] y)", "axes": [1]}


def scoring(path, model=None, **options):
    from woodstar.ranking.batch.running import Runner
    from woodstar.ranking.batch.scoring import Job, score
    from woodstar.ranking.ranker import Ranker

    runner = Runner(partial(Ranker, model or onnx(path.parent, **ANY_LENGTH), threads=1), None)
    runner.model.wait()
    return partial(score, runner, Job(str(path), str(path.parent / "scores.csv"), **options), None)


def gzipped(path, head, piece, times):
    """Members that follow each other are one text."""
    path.write_bytes(gzip.compress(head) + gzip.compress(piece) * times)
    return path


@refusal("rows: a line", says="line 2, has over 16,777,216 characters")
def _(folder):
    yield scoring(gzipped(folder / "rows.csv.gz", b"x\n", b"1" * 2**20, 4096))


@refusal("rows: a row of CSV", says="row 2: .* over 16,777,216 characters")
def _(folder):
    yield scoring(gzipped(folder / "rows.csv.gz", b'x\n"', (b"1" * 1000 + b'\n","') * 1000, 4096))


@refusal("rows: columns", says="100,001 columns")
def _(folder):
    yield scoring(gzipped(folder / "rows.csv.gz", b"x", b",a" * 1000, 100))


@refusal("rows: text of a batch", says="over 67,108,864 characters in one batch")
def _(folder):
    yield scoring(gzipped(folder / "rows.jsonl.gz", b"", b'{"x": [1], "note": "%s"}\n' % (b"a" * 2**20), 4096))


@refusal("rows: nesting of JSON", says="nests too deeply")
def _(folder):
    yield scoring(gzipped(folder / "rows.jsonl.gz", b'{"x": ', b"[" * 2**20, 4))


@refusal("rows: what NPZ unpacks to", says="would unpack to 4,000,000,000 bytes")
def _(folder):
    from numpy.lib.format import write_array_header_1_0

    with zipfile.ZipFile(folder / "rows.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w") as member:
            write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (1000, 10**6)})
            member.write(bytes(1 << 20))
        archive.getinfo("x.npy").file_size = 2**32  # only the claim is read, and packing so much would take long
    yield scoring(folder / "rows.npz")


@refusal("rows: what Parquet unpacks to", says="would unpack to")
def _(folder):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    long, short = (pa.table({"x": [np.zeros(length, np.float32)] * rows}) for length, rows in ((600_000, 1), (1, 255)))
    with pq.ParquetWriter(folder / "rows.parquet", long.schema) as writer:
        for group in long, short:
            writer.write_table(group)
    yield scoring(folder / "rows.parquet")


def many_rows(ending):
    def case(folder, size):
        import pyarrow as pa
        import pyarrow.parquet as pq

        from tests.ranking.onnx_text import EXAMPLE

        path = folder / f"rows.{ending}"
        if ending == "csv":
            path.write_text("item,discount,viewed\n" + "3,0.25,1|5|7\n" * size)
        elif ending == "jsonl":
            path.write_text('{"item": 3, "discount": 0.25, "viewed": [1, 5, 7]}\n' * size)
        else:
            group = pa.Table.from_pylist([{"item": 3, "discount": 0.25, "viewed": [1, 5, 7]}] * 1000)
            pq.write_table(pa.concat_tables([group] * (size // 1000)), path)
        yield scoring(path, EXAMPLE / "model.onnx")

    return case


for ending in "csv", "jsonl", "parquet":
    growth(f"predict: rows of {ending}", usual=100_000 if ending == "parquet" else 10_000, memory=1)(many_rows(ending))


@growth("predict: length of a row", usual=400, memory=3)
def _(folder, size):
    (folder / "rows.csv").write_text("x\n" + ("|".join(["0.125"] * size) + "\n") * 1500)
    yield scoring(folder / "rows.csv")
