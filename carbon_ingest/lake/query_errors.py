"""Says what made a query fail in DuckDB. Its own message can quote a row, so that goes in the detail."""

import re

from carbon_ingest.compiler.refusals import does_not_fit, failed, too_deep
from carbon_ingest.errors import CarbonError, RefusedError
from carbon_ingest.model.engine import FAILURE_MARK, MORE_THAN_ONE_ROW, TOO_LARGE

_CAUSES = {
    r"Division by zero|Modulo by zero": "division by zero",
    r"More than one row returned": MORE_THAN_ONE_ROW,
    r"Like pattern must not end": "a LIKE pattern ends in its escape character",
    r"LIMIT/OFFSET cannot be negative": "LIMIT or OFFSET is negative",
    r"Overflow .*INT16|destination type INT16": "smallint out of range",
    r"(?i)interval.*(range|overflow)|(range|overflow).*interval": "interval out of range",
    r"(?i)(date|timestamp).*(range|overflow)|(range|overflow).*(date|timestamp)|Can't get": "a date or timestamp is out of range",
    r"Overflow .*INT32|destination type INT32": "integer out of range",
    r"Overflow .*INT64|destination type INT64": "bigint out of range",
    r"Overflow": "an integer is out of range",
    r"is out of range!": "a float overflows",
    r"Lists larger than": "a series is too long",
}


def query_error(error: Exception) -> CarbonError:
    kind, _, said = str(error).partition("\n")[0].rstrip(".").partition(" Error: ")
    ours = re.match(f"Could not convert string '{FAILURE_MARK}(.*)' to BOOL", said)
    if (ours and ours[1] == TOO_LARGE) or (
        not ours
        and re.match(
            r"(Overflow|Could not cast|Could not convert string|Casting value).*(DECIMAL|HUGEINT|INT128)", said
        )
    ):
        return does_not_fit("its 38 digits")
    if ours:
        return failed(ours[1])
    if "expression depth" in said.lower():
        return too_deep()
    if kind.endswith(("Binder", "Not implemented", "Parser")):
        return RefusedError(
            "The query has a form that is not supported in the warehouse.",
            "Write it with joins or CTEs.",
            f"DuckDB said: {said}.",
        )
    cause = next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, said)), None)
    return RefusedError(
        f"The query failed: {cause or 'DuckDB could not compute a value'}.",
        detail="" if cause else f"It said: {said or kind}.",
    )
