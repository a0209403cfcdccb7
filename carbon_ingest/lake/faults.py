"""Translates the errors of catalogs and object stores."""

from collections.abc import Iterator
from contextlib import contextmanager

from carbon_ingest.errors import CarbonError, StorageError


def cause(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


@contextmanager
def asking_catalog() -> Iterator[None]:
    """Each kind of catalog raises its own library's errors, and they have no common root."""
    try:
        yield
    except CarbonError:
        raise
    except Exception as error:
        raise StorageError(f"The catalog failed: {cause(error)}.", "Check that it is reachable, then try again.") from None
