"""Models whose answers are known beforehand, and ways to watch and disturb the scheduler."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np

from tests.tiny_models import tiny_model
from woodstar.llm import internals

ENDLESS = {"ignore_eos": True, "temperature": 1.5, "repetition_penalty": 1.1}


def reciting(*scripts, **config):
    """A model that follows each token with the next one in its script. Its layers add nothing."""
    model = tiny_model(num_hidden_layers=1, **config)
    weights = model.weights
    for name in "model.layers.0.self_attn.o_proj.weight", "model.layers.0.mlp.down_proj.weight", "lm_head.weight":
        weights[name][:] = 0
    weights["model.norm.weight"][:] = 1
    for script in scripts:
        for token, follower in pairwise(script):
            weights["lm_head.weight"][follower] += weights["model.embed_tokens.weight"][token]
    return model


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count).tolist()


def write_json(path, **fields):
    path.write_text(json.dumps(fields))


def run_python(code, *arguments, env=None):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, env=env, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


class Steps:
    """Stands between an LLM and its native context, and records each step's (tokens, rows of logits) per sequence.

    `before` and `after` are called with the step's number, while the turn is held.
    """

    def __init__(self, llm, before=None, after=None):
        self.seen, self.logits = [], []
        self._context, self._before, self._after = internals.native_context(llm), before, after
        llm._scheduler.context = self

    def step(self, work, logits):
        number = len(self.seen)
        self.seen.append([(len(tokens), rows) for _, tokens, rows in work])
        if self._before:
            self._before(number)
        self._context.step(work, logits)
        self.logits.append(logits.copy())
        if self._after:
            self._after(number)

    @property
    def tokens(self):
        return sum(tokens for step in self.seen for tokens, _ in step)
