"""The entries of the op table, a file for each kind."""

from woodstar.compiler.frontends.tensorflow.ops import (  # noqa: F401 (importing them fills the table)
    counts,
    crosses,
    csv_records,
    dropout,
    elementwise,
    examples,
    indexing,
    lists,
    neural,
    ragged,
    reductions,
    sets,
    shapes,
    sparse,
    strings,
)
