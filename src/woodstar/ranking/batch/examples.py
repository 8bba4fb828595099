"""Makes a serialized tf.Example of each row of a table that has a column for each feature."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from woodstar.formats.signature import TensorSpec
from woodstar.ranking.batch.fields import Field
from woodstar.ranking.batch.table import Cells, Chunk, even_cells, row_size
from woodstar.ranking.extra import needing_extra

_LISTS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def as_columns(feature: TensorSpec) -> TensorSpec:
    """Several values are read as a list of any length: a blank leaves the feature out, and the model counts them."""
    return feature if row_size(feature) == 1 else replace(feature, shape=(None, None, *feature.shape[2:]), default=None)


@dataclass(frozen=True)
class ExampleField:
    spec: TensorSpec
    features: tuple[Field, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for feature in self.features for column in feature.columns)

    def read(self, chunk: Chunk) -> Cells:
        with needing_extra("Making examples from columns"):
            from woodstar.formats.tensorflow_schema import MESSAGES

        examples = [MESSAGES["Example"]() for _ in range(len(chunk))]
        rows = [example.features.feature for example in examples]
        for feature in self.features:
            name, kind, cells = feature.spec.name, _LISTS[feature.spec.dtype], feature.read(chunk)
            values = iter(_encoded(cells, chunk, feature) if kind == "bytes_list" else cells.values.tolist())
            for row, count in zip(rows, cells.counts.tolist(), strict=True):
                if count:
                    getattr(row[name], kind).value.extend(islice(values, count))
        return even_cells(np.array([example.SerializeToString() for example in examples], object))


def _encoded(cells: Cells, chunk: Chunk, feature: Field) -> list[bytes]:
    strings: list[bytes] = []
    try:
        for text in cells.values.tolist():
            strings.append(text.encode() if isinstance(text, str) else text)
    except UnicodeEncodeError:
        raise chunk.refusal(cells.row_of(len(strings)), feature.columns[0], "it is not valid Unicode.") from None
    return strings
