"""The errors that compiling or running a query ends in. A row's values go in `detail`, never in the message."""

from collections.abc import Iterable
from difflib import get_close_matches

from carbon_ingest.errors import RefusedError, UnrepresentableError, UsageError
from carbon_ingest.model.names import literal, quote


def unsupported(what: str, instead: str = "") -> RefusedError:
    """For what PostgreSQL would answer, and we cannot."""
    return RefusedError(f"{what} is not supported.", instead)


def failed(cause: str, hint: str = "") -> RefusedError:
    """For what is an error in PostgreSQL too."""
    return RefusedError(f"The query failed: {cause}.", hint)


def invalid(kind: str, text: str, hint: str = "") -> RefusedError:
    shown = text if len(text) <= 80 else text[:80] + "..."
    return RefusedError(f"The query failed: invalid input for type {kind}.", hint, f"It was {literal(shown)}.")


def does_not_fit(room: str) -> UnrepresentableError:
    return UnrepresentableError(
        f"The query failed: a numeric does not fit {room}.", "Round it, or cast it to numeric(p, s) or to text."
    )


def too_deep() -> UsageError:
    return UsageError("The query nests too deeply.", "Simplify it.")


def nearest(name: str, names: Iterable[str]) -> str:
    """A hint with the names that are most like this one. Empty if there are none."""
    by_folded = {known.lower(): known for known in names}
    close = get_close_matches(name.lower(), by_folded, 3, cutoff=0.7)
    return f"Did you mean {' or '.join(quote(by_folded[found]) for found in close)}?" if close else ""
