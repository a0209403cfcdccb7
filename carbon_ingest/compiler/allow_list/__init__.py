"""The allow-list: every function and operator that a query may call, with its argument types and its translation.

docs/functions.md is generated from it, and the tests compare every entry with a real PostgreSQL.
"""

from carbon_ingest.compiler.allow_list import (
    aggregates,
    arrays,
    dates,
    jsons,
    mathematics,
    ordered_sets,
    patterns,
    ranges,
    statistics,
    strings,
    windows,
)
from carbon_ingest.compiler.allow_list.entry import Entry

SECTIONS: dict[str, list[Entry]] = {
    "Mathematics": mathematics.ENTRIES,
    "Strings": strings.ENTRIES,
    "Patterns": patterns.ENTRIES,
    "Dates, times and intervals": dates.ENTRIES,
    "Arrays": arrays.ENTRIES,
    "JSON": jsons.ENTRIES,
    "Ranges": ranges.RANGES,
    "Network addresses": ranges.NETWORKS,
    "Aggregates": [*aggregates.ENTRIES, *statistics.ENTRIES, *ordered_sets.ENTRIES],
    "Window functions": windows.ENTRIES,
}

BY_NAME: dict[str, list[Entry]] = {}
for _entries in SECTIONS.values():
    for _entry in _entries:
        BY_NAME.setdefault(_entry.name, []).append(_entry)
