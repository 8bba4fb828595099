"""The `woodstar` command. Each subcommand's file parses and prints, and imports the engine only when it runs."""

import os
import signal
import sys
from typing import NoReturn

from woodstar.errors import WoodstarError

INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def main() -> NoReturn:
    """Every failure ends as one message and an exit status: 1, or 2 for usage, or 130 for Ctrl-C."""
    # Models never run on BLAS, and NumPy's would start a thread for each CPU, which spins beside ours.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # It unwinds as Ctrl-C does, which removes an unfinished file that may be as large as a model.
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        from woodstar.cli.app import run_command

        run_command(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except WoodstarError as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory. Use a smaller model, a shorter --context, or fewer --batch-tokens.")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(f"This is a fault in Woodstar: {error!r}. Please report it, with the traceback from PYTHONDEVMODE=1.")
    finally:
        signal.signal(signal.SIGTERM, before)
    sys.exit(0)


def _fail(message: str) -> NoReturn:
    from woodstar.progress import note

    note(f"woodstar: {message}")
    sys.exit(1)
