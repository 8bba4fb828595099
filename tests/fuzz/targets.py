"""The Python targets. Each is a module with three functions:

seeds(folder)                 yields the trees of valid files, the most varied first
write(tree, edits, folder)    writes the files, or raises if the tree is past spelling
read(folder)                  opens and uses them, which may raise only WoodstarError
"""

import shutil
from importlib import import_module

from woodstar import WoodstarError

TARGETS = {"gguf": "gguf_files", "safetensors": "folders", "tables": "tables", "others": "others"}
FILE_BYTES = 16 << 20  # tensors are holes in their files, but what reads one needs its memory


def load(name):
    return import_module(f"tests.fuzz.{TARGETS[name]}")


def attempt(target, case, folder):
    """Says what became of the case, in a folder that is emptied first. A finding is raised."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        target.write(case["tree"], case["edits"], folder)
    except Exception:
        return "unwritten"
    try:
        target.read(folder)
    except WoodstarError:
        return "refused"
    return "accepted"


def write_sparse(path, start, size, pieces=()):
    """The offsets of `pieces` count from the end of `start`."""
    with path.open("wb") as file:
        file.write(start)
        for offset, piece in pieces:
            file.seek(len(start) + offset)
            file.write(piece)
        file.truncate(min(size, FILE_BYTES))


def read_ends(tensors):
    """Converting and rearranging happen only as rows are read."""
    for tensor in tensors.values():
        for row in {0, tensor.rows - 1} if tensor.rows else ():
            assert tensor.read_rows(row, row + 1).shape == (1, tensor.row_bytes)
