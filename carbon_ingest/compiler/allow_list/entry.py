"""One line of the allow-list, and the notation that it is written in."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from carbon_ingest.compiler.fragments import Expr
from carbon_ingest.compiler.types import named

Kind = Literal["function", "set", "aggregate", "ordered", "window"]

_SIGNATURE = re.compile(r"(?P<names>[^(]+)\((?P<parameters>.*)\) -> (?P<result>.+)")
_PARAMETER = re.compile(r"(?:(?P<name>\w+) )?(?P<type>[\w\[\]]+)(?P<mark>!|\?|\.\.\.)?(?: = '(?P<default>.*)')?")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """A type's name; 'any'; 'scalar', which is any but an array; or 'element' and 'array', which share an element type."""
    mark: str
    """'!' if it must be a constant, '?' if it may be left out, and '...' if it may be repeated."""
    default: str | None


@dataclass(frozen=True)
class Python:
    """A translation that calls a Python function for each row."""

    function: Callable[..., Any]
    takes_null: bool = False


Translation = str | Python | Callable[..., Expr]
"""A template of DuckDB's SQL, in which $0 is the first argument; a Python function; or a function that builds the SQL."""


@dataclass(frozen=True)
class Entry:
    name: str
    parameters: tuple[Parameter, ...]
    result: str
    translation: Translation
    kind: Kind = "function"
    is_sent: bool = False
    """Whether it means the same in every version, locale and setting of an origin, and so may be sent to one."""
    folds: Callable[..., Any] | None = None
    """Computes it from constants, so that a table's files can be ruled out by the result."""
    if_not_exact: Callable[..., Expr] | None = None
    """Given the translation and the arguments, gives a quicker one that has room for 38 digits only."""
    divides: bool = False
    takes_infinity: bool = False
    is_volatile: bool = False

    @property
    def is_operator(self) -> bool:
        return not self.name[0].isalpha()


def entries(signature: str, translation: Translation, *, over: Iterable[str] = ("",), **options: Any) -> list[Entry]:
    """Reads a signature such as `ceil ceiling(T) -> T`: one entry for each name, and for each type `over` that T stands for.

    In a template, $T is DuckDB's name for that type.
    """
    made = []
    for kind in over:
        found = _SIGNATURE.fullmatch(re.sub(r"\bT\b", kind, signature))
        assert found, signature
        listed = [_PARAMETER.fullmatch(text) for text in found["parameters"].split(", ") if text]
        parameters = tuple(Parameter(p["name"] or "", p["type"], p["mark"] or "", p["default"]) for p in listed if p)
        assert len(parameters) == len(listed), signature
        how = translation.replace("$T", named(kind).held_as) if isinstance(translation, str) else translation
        made += [Entry(name, parameters, found["result"], how, **options) for name in found["names"].split()]
    return made
