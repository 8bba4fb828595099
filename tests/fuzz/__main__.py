"""Fuzzes one parser for some seconds of CPU time. Python targets need tests/fuzz/requirements.txt, and C ones clang."""

import argparse
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.fuzz import campaign, native
from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=[*TARGETS, *native.TARGETS])
parser.add_argument("--seconds", type=int, default=60)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if options.target in TARGETS:
    campaign.fuzz(options.target, options.seconds, options.seed)
sys.exit(not native.fuzz(options.target, options.seconds, options.seed))
