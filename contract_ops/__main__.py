"""Start the command. What a short process need not pay for is turned off before anything is imported."""

import gc
import os


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects, and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would spin, and are never given work

    from contract_ops.cli import app

    try:
        app.main()
    finally:
        gc.freeze()  # which spares the interpreter a last search for garbage


if __name__ == "__main__":
    main()
