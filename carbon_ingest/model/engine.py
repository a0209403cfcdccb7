"""What the query compiler and the query engine agree on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

FAILURE_MARK = "carbon: "
"""Starts the message of an error that our own SQL raises. Such a message has no row's values in it."""

MORE_THAN_ONE_ROW = "a subquery that stands for a value gave more than one row"
TOO_LARGE = "a numeric does not fit its 38 digits"


@dataclass(frozen=True)
class PythonFunction:
    """A function that DuckDB calls back. `run` takes a list of values for each parameter, and gives a list of results."""

    name: str
    parameters: tuple[str, ...]
    result: str
    run: Callable[..., list[Any]] = field(compare=False)
