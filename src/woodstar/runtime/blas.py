"""The optional BLAS: the package scipy-openblas32, loaded only where a measurement has chosen it."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def find_sgemm() -> int:
    """Its address, or 0. Importing the package would put its symbols in the way of SciPy's own copy of the library."""
    import ctypes

    spec = find_spec("scipy_openblas32")
    for path in Path(spec.origin).parent.glob("lib/libscipy_openblas*") if spec and spec.origin else ():
        library = ctypes.CDLL(str(path))  # which is never unloaded
        library.scipy_openblas_set_num_threads(1)  # the pool shares out the work
        return ctypes.cast(library.scipy_cblas_sgemm, ctypes.c_void_p).value or 0
    return 0
