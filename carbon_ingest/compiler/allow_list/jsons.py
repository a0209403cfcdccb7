"""JSON and JSONB."""

from collections.abc import Callable
from functools import partial

from carbon_ingest.compiler import printing
from carbon_ingest.compiler.allow_list import json_paths
from carbon_ingest.compiler.allow_list.entry import Entry, Python, entries
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import constant
from carbon_ingest.compiler.fragments import Expr, fail, filled, for_each, record, typed
from carbon_ingest.compiler.refusals import failed
from carbon_ingest.compiler.types import JSON, JSONB, JSONS, TEXT, Type, array_of
from carbon_ingest.compiler.values import jsons

_TYPE_OF = """CASE left(ltrim($0, ' ' || chr(9) || chr(10) || chr(13)), 1) WHEN '{' THEN 'object' WHEN '[' THEN 'array'
    WHEN '"' THEN 'string' WHEN 't' THEN 'boolean' WHEN 'f' THEN 'boolean' WHEN 'n' THEN 'null'
    ELSE CASE WHEN $0 IS NOT NULL THEN 'number' END END"""


def _by_steps(build: Callable[..., Expr], document: Expr, *steps: Expr) -> Expr:
    is_constant = all(step.is_constant for step in steps)
    path = constant(array_of(TEXT), [step.value for step in steps]) if is_constant else printing.texts(list(steps))
    return build(jsons.at_path, document, path)


def as_jsonb(document: Expr) -> Expr:
    return in_python(jsons.parse_jsonb, JSONB, document)


def _to_jsonb(value: Expr) -> Expr:
    is_as_printed = value.type.name in ("jsonb", "text", "varchar", "bool", "int2", "int4", "int8")
    return typed(JSONB, printing.as_json(value)) if is_as_printed else as_jsonb(printing.as_json(value))


def member(key: Expr, value: Expr) -> Expr:
    """`"key" : value`."""
    if key.type.name in ("array", "record", *JSONS):
        raise failed("a JSON key cannot be an array, a row or JSON")
    name = f"""CASE WHEN $0 IS NULL THEN {fail("a JSON key cannot be NULL")} WHEN $0 LIKE '"%' THEN $0 ELSE '"' || $0 || '"' END"""
    return filled(TEXT, f"{name} || ' : ' || $1", printing.as_json(key), printing.json_or_null(value))


def _object(*values: Expr) -> Expr:
    if len(values) % 2:
        raise failed("an object is built from keys and values in pairs")
    members = printing.texts([member(key, value) for key, value in zip(values[::2], values[1::2], strict=True)])
    return filled(JSON, "'{' || array_to_string($0, ', ') || '}'", members)


def _array(*values: Expr) -> Expr:
    return filled(
        JSON, "'[' || array_to_string($0, ', ') || ']'", printing.texts(list(map(printing.json_or_null, values)))
    )


def _each(value_type: Type, document: Expr) -> Expr:
    pairs = in_python(
        jsons.member_texts if value_type == TEXT else jsons.members, Type("array", array_of(TEXT)), document
    )
    return for_each(
        pairs, lambda pair: record([("key", filled(TEXT, "$0[1]", pair)), ("value", filled(value_type, "$0[2]", pair))])
    )


def _of_both(name: str) -> list[Entry]:
    """What json and jsonb have alike."""
    finish = as_jsonb if name == "jsonb" else lambda document: document
    element, kind = jsons.jsonb_element if name == "jsonb" else jsons.element, Type(name)
    strip = jsons.without_nulls if name == "json" else lambda text: jsons.parse_jsonb(jsons.without_nulls(text))
    return [
        *entries(f"->({name}, key text) -> {name}", partial(json_paths.part, jsons.field), is_sent=name == "jsonb"),
        *entries(f"->({name}, index int4) -> {name}", partial(json_paths.part, element), is_sent=name == "jsonb"),
        *entries(f"->>({name}, key text) -> text", partial(json_paths.text, jsons.field), is_sent=True),
        *entries(f"->>({name}, index int4) -> text", partial(json_paths.text, element), is_sent=True),
        *entries(
            f"#>({name}, path text[]) -> {name}", partial(json_paths.part, jsons.at_path), is_sent=name == "jsonb"
        ),
        *entries(f"#>>({name}, path text[]) -> text", partial(json_paths.text, jsons.at_path), is_sent=True),
        *entries(f"{name}_extract_path({name}, key text...) -> {name}", partial(_by_steps, json_paths.part)),
        *entries(
            f"{name}_extract_path_text({name}, key text...) -> text",
            partial(_by_steps, json_paths.text),
        ),
        *entries(f"{name}_typeof({name}) -> text", _TYPE_OF, is_sent=True),
        *entries(f"{name}_array_length({name}) -> int4", json_paths.array_length, is_sent=True),
        *entries(f"{name}_strip_nulls({name}) -> {name}", Python(strip)),
        *entries(f"{name}_build_object() -> {name}", "'{}'"),
        *entries(f"{name}_build_object(any...) -> {name}", lambda *values: finish(_object(*values))),
        *entries(f"{name}_build_array() -> {name}", "'[]'"),
        *entries(f"{name}_build_array(any...) -> {name}", lambda *values: finish(_array(*values))),
        *entries(f"{name}_array_elements({name}) -> {name}", Python(jsons.elements), kind="set"),
        *entries(
            f"{name}_array_elements_text({name}) -> text",
            Python(lambda text: list(map(jsons.unquoted, jsons.elements(text)))),
            kind="set",
        ),
        *entries(
            f"{name}_object_keys({name}) -> text",
            Python(lambda text: [key for key, _ in jsons.members(text)]),
            kind="set",
        ),
        *entries(f"{name}_each({name}) -> record", partial(_each, kind), kind="set"),
        *entries(f"{name}_each_text({name}) -> record", partial(_each, TEXT), kind="set"),
    ]


def _set(text: str, path: jsons.Path, new: str, may_add: bool) -> str:
    return jsons.edited(text, path, new, "set" if may_add else "replace")


def _insert(text: str, path: jsons.Path, new: str, is_after: bool) -> str:
    return jsons.edited(text, path, new, "after" if is_after else "before")


ENTRIES: list[Entry] = [
    *_of_both("json"),
    *_of_both("jsonb"),
    *entries("@>(jsonb, jsonb) -> bool", json_paths.contains, is_sent=True),
    *entries("<@(jsonb, jsonb) -> bool", lambda inner, outer: json_paths.contains(outer, inner), is_sent=True),
    *entries(
        "? jsonb_exists(jsonb, key text) -> bool",
        json_paths.has_key,
        is_sent=True,
    ),
    *entries(
        "?| jsonb_exists_any(jsonb, path text[]) -> bool",
        Python(lambda *given: any(jsons.has_keys(*given))),
        is_sent=True,
    ),
    *entries(
        "?& jsonb_exists_all(jsonb, path text[]) -> bool",
        Python(lambda *given: all(jsons.has_keys(*given))),
        is_sent=True,
    ),
    *entries("||(jsonb, jsonb) -> jsonb", Python(jsons.concatenated)),
    *entries("-(jsonb, key text) -> jsonb", Python(lambda text, key: jsons.without_keys(text, [key]))),
    *entries("-(jsonb, path text[]) -> jsonb", Python(jsons.without_keys)),
    *entries("-(jsonb, index int4) -> jsonb", Python(jsons.without_element)),
    *entries("#-(jsonb, path text[]) -> jsonb", Python(partial(jsons.edited, new=None, how="delete"))),
    *entries("jsonb_set(jsonb, path text[], jsonb, create_if_missing bool = 'true') -> jsonb", Python(_set)),
    *entries("jsonb_insert(jsonb, path text[], jsonb, insert_after bool = 'false') -> jsonb", Python(_insert)),
    *entries("jsonb_pretty(jsonb) -> text", Python(jsons.pretty)),
    *entries("to_json(any) -> json", printing.as_json),
    *entries("to_jsonb(any) -> jsonb", _to_jsonb),
    *entries("array_to_json(array) -> json", printing.as_json),
    *entries("row_to_json(record) -> json", printing.as_json),
]
