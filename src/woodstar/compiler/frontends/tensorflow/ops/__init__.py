"""The entries of the op table, a file for each kind."""

from woodstar.compiler.frontends.tensorflow.ops import (  # noqa: F401 (importing them fills the table)
    counts,
    crosses,
    elementwise,
    examples,
    indexing,
    lists,
    neural,
    ragged,
    reductions,
    shapes,
    sparse,
    strings,
)
