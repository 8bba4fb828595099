"""What may happen to a file."""

import os


def _flip(path, share):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 1
    path.write_bytes(data)


def _replace_with_a_folder(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, path.stat().st_size - 1),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "first bit": lambda path: _flip(path, 0),
    "middle bit": lambda path: _flip(path, 0.5),
    "late bit": lambda path: _flip(path, 0.9),
    "deleted": lambda path: path.unlink(),
    "folder": _replace_with_a_folder,
}
