"""The entry point of the `contract-ops` command."""

import gc
import os

from contract_ops.common.processor import avoid_slow_instructions


def main() -> None:
    """Run the command line, after turning off work that a short process does not need.

    The application is imported only afterwards, as the settings must be in force while it loads.
    """
    gc.set_threshold(300_000)  # importing makes many objects, and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would spin, and are never given work
    avoid_slow_instructions()

    from contract_ops.cli import app

    try:
        app.main()
    finally:
        gc.freeze()  # spares the interpreter a last garbage collection at exit


if __name__ == "__main__":
    main()
