"""Window functions."""

from functools import partial

from carbon_ingest.compiler.allow_list.aggregation import plain
from carbon_ingest.compiler.allow_list.entry import Entry, entries
from carbon_ingest.compiler.fragments import (
    Expr,
    fail,
    filled,
)
from carbon_ingest.compiler.types import (
    FLOAT8,
    INT4,
    INT8,
)

_windows = partial(entries, kind="window")


def _positive(name: str, number: Expr) -> Expr:
    return filled(
        INT4, f"CASE WHEN $0 <= 0 THEN {fail(f'the number given to {name} must be above zero')} ELSE $0 END", number
    )


ENTRIES: list[Entry] = [
    *(
        entry
        for name in ("row_number", "rank", "dense_rank")
        for entry in _windows(f"{name}() -> int8", plain(name, INT8))
    ),
    *(
        entry
        for name in ("percent_rank", "cume_dist")
        for entry in _windows(f"{name}() -> float8", plain(name, FLOAT8))
    ),
    *_windows("ntile(count int4!) -> int4", lambda call, count: plain("ntile")(call, _positive("ntile", count))),
    *(
        entry
        for name in ("lag", "lead")
        for entry in _windows(f"{name}(element, offset int4?, element?) -> element", plain(name), takes_infinity=True)
    ),
    *(
        entry
        for name in ("first_value", "last_value")
        for entry in _windows(f"{name}(element) -> element", plain(name), takes_infinity=True)
    ),
    *_windows(
        "nth_value(element, number int4) -> element",
        lambda call, value, number: plain("nth_value")(call, value, _positive("nth_value", number)),
    ),
]
