"""The `carbon` program. It sets up the garbage collector before anything large is imported."""

import gc


def main() -> None:
    # Imports make a million objects that live to the end, and looking through them takes a fifth of a short command.
    gc.set_threshold(200_000)
    from carbon_ingest.cli.main import main

    try:
        main()
    finally:
        gc.freeze()
