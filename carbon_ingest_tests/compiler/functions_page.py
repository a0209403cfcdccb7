"""Writes docs/functions.md from the allow-list: `python -m carbon_ingest_tests.compiler.functions_page`."""

from pathlib import Path

from carbon_ingest.compiler.allow_list import SECTIONS

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"

_HEAD = """# Functions and operators

A [query](queries.md) can call these and no others. Each means what it does in PostgreSQL, and an argument is converted as it
is there: an `int4` can be given for a `numeric`, or a `varchar` for `text`. This page is generated from the allow-list.

- A form in bold can be sent to an origin. The others run in the warehouse.
- An argument in `[brackets]` can be left out, and one marked `constant` cannot come from a row.
- `element` is any type, and `array` is an array of it. `scalar` is any type but an array.
- SQL's own spellings work too: `trim(... FROM ...)` is `btrim`, `AT TIME ZONE` is `timezone`, `LIKE` is `~~`, `ILIKE` is `~~*`.

The comparisons, `now()`, `CURRENT_DATE` and their kin, `age(timestamp)`, `GROUPING`, and `jsonb_to_record` and `jsonb_to_recordset`
in `FROM` are part of [the language](queries.md#the-dialect).
"""


def _form(entry):
    def shown(parameter):
        text = f"{'constant ' * (parameter.mark == '!')}{parameter.type}{', ...' * (parameter.mark == '...')}"
        return f"[{text}]" if parameter.mark == "?" or parameter.default is not None else text

    listed = list(map(shown, entry.parameters))
    call = (
        f"({', '.join(listed[:-1])}) WITHIN GROUP ({listed[-1]})"
        if entry.kind == "ordered"
        else f"({', '.join(listed)})"
    )
    text = f"`{call} → {'set of ' * (entry.kind == 'set')}{entry.result}`"
    return f"**{text}**" if entry.is_sent else text


def page():
    lines = [_HEAD]
    for title, entries in SECTIONS.items():
        forms, names = {}, {}
        for entry in entries:
            forms.setdefault(entry.name, []).append(_form(entry))
        for name, listed in sorted(forms.items()):
            names.setdefault(", ".join(listed), []).append(f"`{name}`".replace("|", "\\|"))
        lines += [f"## {title}\n", "| Name | Forms |", "|---|---|"]
        lines += [*(f"| {', '.join(alike)} | {listed} |" for listed, alike in names.items()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
