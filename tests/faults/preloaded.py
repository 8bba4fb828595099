"""Each faulted process is forked from one that has imported this, which saves it a second or more."""

import gc
from importlib import import_module
from pkgutil import walk_packages

from woodstar.store.fingerprints import PACKAGE, build_hash

for name in "pytest", "tests.faults.running", "matplotlib.figure", "matplotlib.backends.backend_agg":
    import_module(name)
for folder in "cli", "llm", "ranking", "quantize", "bundle", "store", "vocab", "compiler/frontends/onnx":
    for module in walk_packages([str(PACKAGE / folder)], f"woodstar.{folder.replace('/', '.')}."):
        import_module(module.name)
build_hash()
gc.freeze()
