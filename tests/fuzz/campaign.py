"""Runs a Python target under atheris, which keeps the cases that reach new code. All limits are in CPU time."""

import json
import os
import random
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

CASE_SECONDS = 10
CAP_BYTES = 2_000_000_000  # of address space, so runaway memory is a MemoryError
FINDINGS = Path("build/fuzz")


class Hang(BaseException):
    pass


def _raise_hang(*_):
    raise Hang


def fuzz(name, seconds, seed):
    """Ends the process, with status 1 if there was a finding. It goes on after one, and saves a case of each."""
    import atheris

    # The finder of an editable install wraps each loader in one that atheris skips. The sources are on the path too.
    sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("_editable")]
    # The compiler only makes seeds, and instrumenting it would take longer than a short run.
    source = Path(find_spec("woodstar").origin).parent
    files = (file.relative_to(source.parent).with_suffix("") for file in source.glob("compiler/**/*.py"))
    plain = [".".join(file.parts).removesuffix(".__init__") for file in files]
    # `instrument_imports` would also trace comparisons. Our mutator has no use for that, and it leaks each result that
    # is an array.
    hook = atheris.import_hook.HookManager({"woodstar"}, set(plain), enable_loader_override=False, trace_dataflow=False)
    with TemporaryDirectory() as scratch, hook:
        from tests.fuzz import mutation, targets

        target, folder = targets.load(name), Path(scratch)
        os.environ["WOODSTAR_CACHE"] = str(folder / "cache")
        for each in "seeds", "corpus":
            (folder / each).mkdir()
        seeds = list(target.seeds(folder / "seeds"))
        valid = [json.dumps({"tree": tree, "edits": []}) for tree in seeds]
        for number, text in enumerate(valid):
            (folder / "corpus" / str(number)).write_text(text)
            (place := folder / "seeds" / f"written-{number}").mkdir()
            target.write(json.loads(text)["tree"], [], place)
            target.read(place)  # which also imports all that is to be instrumented
        outcomes, findings, began = Counter(), set(), time.process_time()

        def mutate(data, _, seed):
            rng = random.Random(seed)
            # Most kept cases are refused, and more changes seldom mend them.
            case = json.loads(data if rng.random() < 0.5 else rng.choice(valid))
            return json.dumps(mutation.mutated(case, seeds, rng)).encode()

        def run(data):
            if (spent := time.process_time() - began) > seconds:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
                print(f"{name}: {outcomes.total():,} cases {dict(outcomes)} in {spent:.0f} s, peak {peak} MB")
                print(f"{len(findings)} findings", flush=True)
                shutil.rmtree(folder)
                os._exit(bool(findings))  # libFuzzer never returns
            signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
            try:
                with redirect_stderr(None):
                    outcomes[targets.attempt(target, json.loads(data), folder / "case") if data else "unwritten"] += 1
            except (Exception, Hang) as error:
                _report(name, data, error, findings)

        warnings.simplefilter("error", RuntimeWarning)
        signal.signal(signal.SIGPROF, _raise_hang)
        resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
        FINDINGS.mkdir(parents=True, exist_ok=True)
        # Its own clocks would count the time that the process waits.
        flags = {"seed": seed + 1, "max_len": 1 << 22, "len_control": 0, "timeout": 10**6, "report_slow_units": 10**6}
        flags |= {"cross_over": 0, "mutate_depth": 1, "reduce_inputs": 0, "reload": 0}
        flags |= {"artifact_prefix": f"{FINDINGS}/{name}-"}
        arguments = [sys.argv[0], str(folder / "corpus"), *(f"-{flag}={value}" for flag, value in flags.items())]
        atheris.Setup(arguments, run, custom_mutator=mutate)
        atheris.Fuzz()


def _report(name, data, error, findings):
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if "/woodstar/" in frame.filename), frames[-1])
    if (place := (type(error), last.filename, last.lineno)) not in findings:
        findings.add(place)
        (path := FINDINGS / f"{name}-{len(findings)}.json").write_bytes(data)
        print(f"FINDING {path}: {error!r:.200} at {last.filename}:{last.lineno}", flush=True)
        traceback.print_exception(error)
