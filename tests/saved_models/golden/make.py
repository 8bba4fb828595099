"""Writes ../golden.tar.xz: small models, each with requests and what TensorFlow answers.

    python make.py [--folder FOLDER [NAME ...]]

It needs the packages of requirements.txt beside it. With --folder, the cases are written there and not packed.
"""

import argparse
import importlib
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}

import tensorflow as tf
from recording import CASES

MODULES = "dense_ops", "feature_ops", "control_flow", "whole_models"


def write(folder, names):
    for name in names or CASES:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
        tf.keras.utils.set_random_seed(0)
        CASES[name](folder / name)


def pack(folder):
    with tarfile.open(Path(__file__).parent.with_name("golden.tar.xz"), "w:xz") as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "fingerprint.pb"):
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    for module in MODULES:
        importlib.import_module(module)
    if options.folder:
        write(options.folder, options.names)
        return
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), ())
        pack(Path(folder))


if __name__ == "__main__":
    main()
