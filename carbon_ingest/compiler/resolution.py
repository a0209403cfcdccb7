"""Chooses the entry of the allow-list that a call means, by PostgreSQL's rules, and translates the call."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from carbon_ingest.compiler import casts, columns, common_types, decimals, types
from carbon_ingest.compiler.allow_list import BY_NAME
from carbon_ingest.compiler.allow_list.aggregation import Aggregation
from carbon_ingest.compiler.allow_list.entry import Entry, Parameter, Python
from carbon_ingest.compiler.allow_list.strings import IGNORE_CASE_OF_CITEXT
from carbon_ingest.compiler.callbacks import in_python
from carbon_ingest.compiler.constants import literal
from carbon_ingest.compiler.fragments import Expr, Fact, Sql, filled, paired, sql, typed
from carbon_ingest.compiler.refusals import failed, nearest, unsupported
from carbon_ingest.compiler.scopes import Compilation
from carbon_ingest.compiler.types import STRINGS, Type
from carbon_ingest.errors import CarbonError, RefusedError

_SEE_DOCS = "See docs/functions.md for the supported functions."
_POLYMORPHIC = ("any", "scalar", "element", "array", "record")
_KNOW_LETTERS = r"lower|upper|initcap|regexp_.*|!?~\*?|!?~~\*"
_SPELLED = {"~~": "LIKE", "!~~": "NOT LIKE", "~~*": "ILIKE", "!~~*": "NOT ILIKE"}
_INSTEAD = {
    **dict.fromkeys(("ifnull", "nvl", "isnull"), "coalesce(a, b)"),
    **dict.fromkeys(("if", "iif"), "CASE WHEN ... THEN ... ELSE ... END"),
    **dict.fromkeys(("year", "month", "day", "hour", "quarter"), "extract(field FROM value)"),
    **dict.fromkeys(("datediff", "date_diff", "dateadd", "date_add"), "+ and - with dates and intervals"),
    **dict.fromkeys(("strftime", "date_format"), "to_char(value, format)"),
    **dict.fromkeys(("group_concat", "listagg"), "string_agg(value, separator)"),
    **dict.fromkeys(("median", "quantile_cont"), "percentile_cont(0.5) WITHIN GROUP (ORDER BY value)"),
    **dict.fromkeys(
        ("jsonb_path_query", "jsonb_path_query_first", "jsonb_path_exists", "@?"), "->, #> and jsonb_array_elements"
    ),
    **dict.fromkeys(("to_tsvector", "to_tsquery", "@@"), "ILIKE or ~*"),
    **dict.fromkeys(("jsonb_populate_record", "json_populate_record"), "jsonb_to_record, or ->>"),
}


@dataclass(frozen=True)
class Call:
    entry: Entry
    arguments: list[Expr]
    """Each has its parameter's type."""
    is_exact: bool


@dataclass(frozen=True)
class _Candidate:
    entry: Entry
    parameters: list[Parameter]
    """One for each argument that is given."""


def _candidate(entry: Entry, names: Sequence[str | None]) -> _Candidate | None:
    listed = list(entry.parameters)
    if listed and listed[-1].mark == "...":
        listed += listed[-1:] * (len(names) - len(listed))
    by_name = {parameter.name: parameter for parameter in listed[names.count(None) :]}
    if len(names) > len(listed) or not by_name.keys() >= {name for name in names if name}:
        return None
    given = [by_name[name] if name else listed[index] for index, name in enumerate(names)]
    left_out = [parameter for parameter in listed[names.count(None) :] if parameter.name not in names]
    return _Candidate(entry, given) if all(p.mark == "?" or p.default is not None for p in left_out) else None


def _element_type(candidate: _Candidate, kinds: Sequence[Type]) -> Type | None:
    """The type that its 'element' and 'array' parameters share. None if they cannot."""
    shared = []
    for parameter, kind in zip(candidate.parameters, kinds, strict=True):
        if kind.name != "unknown" and parameter.type in ("element", "array"):
            if parameter.type == "array" and not kind.element:
                return None
            shared.append(kind.scalar if parameter.type == "array" else kind)
    has_array = any(parameter.type == "array" for parameter in candidate.parameters)
    if has_array and (not shared or any(kind.element for kind in shared)):
        return None
    if candidate.entry.name in ("@>", "<@", "&&") and not all(kind.is_same(shared[0]) for kind in shared):
        return None
    try:
        return common_types.common_type(shared, "")
    except CarbonError:
        return None


def _accepts(candidate: _Candidate, kinds: Sequence[Type]) -> bool:
    # A range's operators are polymorphic in PostgreSQL, so they convert nothing.
    is_strict = candidate.entry.is_operator and any(p.type.endswith("range") for p in candidate.parameters)
    for parameter, kind in zip(candidate.parameters, kinds, strict=True):
        if (parameter.type == "scalar" and kind.element) or (parameter.type == "record" and kind.name != "record"):
            return False
        if parameter.type not in _POLYMORPHIC and not casts.can_convert(kind, types.named(parameter.type)):
            return False
        if is_strict and kind.name not in ("unknown", parameter.type):
            return False
    return _element_type(candidate, kinds) is not None


def _most(
    candidates: list[_Candidate], kinds: Sequence[Type], is_good: Callable[[Type, Type], bool]
) -> list[_Candidate]:
    scores = [
        sum(is_good(types.named(parameter.type), kind) for parameter, kind in zip(c.parameters, kinds, strict=True))
        for c in candidates
    ]
    return [candidate for candidate, score in zip(candidates, scores, strict=True) if score == max(scores)]


def _is_preferred(wanted: Type, kind: Type) -> bool:
    return wanted.is_same(kind) or (
        wanted.name in common_types.PREFERRED and common_types.family_of(wanted) == common_types.family_of(kind)
    )


def _for_literals(candidates: list[_Candidate], kinds: Sequence[Type]) -> list[_Candidate]:
    """A quoted literal is a string if any candidate takes one there, and otherwise the preferred type of its family."""
    kept = candidates
    for index in (index for index, kind in enumerate(kinds) if kind.name == "unknown"):
        wanted = {types.named(candidate.parameters[index].type) for candidate in candidates}
        wanted = {kind for kind in wanted if kind.name in STRINGS} or wanted
        if len(set(map(common_types.family_of, wanted))) > 1:
            return candidates
        wanted = {kind for kind in wanted if kind.name in common_types.PREFERRED} or wanted
        kept = [candidate for candidate in kept if types.named(candidate.parameters[index].type) in wanted]
    return kept or candidates


def _best(candidates: list[_Candidate], kinds: Sequence[Type]) -> list[_Candidate]:
    candidates = [candidate for candidate in candidates if _accepts(candidate, kinds)]
    given = [kind for kind in kinds if kind.name != "unknown"]
    if len(candidates) > 1 and len(given) == 1 and len(kinds) == 2 and candidates[0].entry.is_operator:
        alike = [c for c in candidates if all(types.named(p.type).is_same(given[0]) for p in c.parameters)]
        candidates = alike or candidates
    if len(candidates) > 1:
        candidates = _for_literals(_most(_most(candidates, kinds, Type.is_same), kinds, _is_preferred), kinds)
    if len(candidates) > 1 and given and all(kind.is_same(given[0]) for kind in given):
        candidates = [
            candidate for candidate in candidates if _accepts(candidate, given[:1] * len(kinds))
        ] or candidates
    return candidates


def _shown(name: str, kinds: Sequence[object]) -> str:
    if name[0].isalpha():
        return f"{name}({', '.join(map(str, kinds))})"
    return " ".join(map(str, [*kinds[:-1], _SPELLED.get(name, name), kinds[-1]]))


def _no_match(name: str, kinds: Sequence[Type], is_ambiguous: bool) -> RefusedError:
    what = f"The {'function' if name[0].isalpha() else 'operator'} {_shown(name, kinds)}"
    if is_ambiguous:
        return RefusedError(f"{what} could mean several things.", "Cast its arguments.")
    if name not in BY_NAME:
        instead = f"Use {_INSTEAD[name]}." if name in _INSTEAD else nearest(name, BY_NAME)
        return unsupported(what, f"{instead} {_SEE_DOCS}".strip())
    if any(kind.name == "money" for kind in kinds):
        return unsupported(what, "Cast the money to numeric.")
    forms = [[p.type if p.type in _POLYMORPHIC else types.named(p.type) for p in e.parameters] for e in BY_NAME[name]]
    forms.sort(key=lambda form: -sum(str(a) == str(b) for a, b in zip(form, kinds, strict=False)))
    return unsupported(
        what, f"Cast its arguments. It takes, for example: {'; '.join(_shown(name, form) for form in forms[:4])}."
    )


def _converted(candidate: _Candidate, given: Sequence[Expr], is_exact: bool) -> list[Expr]:
    element = _element_type(candidate, [value.type for value in given]) or types.TEXT
    values = []
    for parameter, value in zip(candidate.parameters, given, strict=True):
        if parameter.type in ("element", "array"):
            value = casts.converted(value, types.array_of(element) if parameter.type == "array" else element)
        elif parameter.type == "money" and value.type.name == "unknown":
            value = casts.converted(value, next(other.type for other in given if other.type.name == "money"))
        else:
            value = (
                casts.known(value)
                if parameter.type in _POLYMORPHIC
                else casts.converted(value, types.named(parameter.type))
            )
        if parameter.mark == "!" and not value.is_constant:
            raise unsupported(
                f"A {parameter.name.replace('_', ' ')} of {candidate.entry.name} that is not a constant",
                "Choose among constants with CASE.",
            )
        values.append(decimals.exact(value, always=candidate.entry.divides) if is_exact else value)
    shared = [index for index, parameter in enumerate(candidate.parameters) if parameter.type in ("element", "array")]
    if len(shared) > 1:
        kind = common_types.shared_type(
            [replace(values[index], type=values[index].type.scalar) for index in shared], is_exact=is_exact
        )
        for index in shared:
            values[index] = common_types.held_like(
                values[index], types.array_of(kind) if values[index].type.element else kind
            )
    return values


def resolve(
    compilation: Compilation,
    name: str,
    given: Sequence[Expr],
    names: Sequence[str | None] = (),
    *,
    is_ordered: bool = False,
) -> Call:
    """`names` are those of the arguments that are given as `name => value`."""
    kinds, names = [value.type for value in given], names or [None] * len(given)
    if name in IGNORE_CASE_OF_CITEXT and any(kind.name == "citext" for kind in kinds):
        raise unsupported(f"{name} of a citext, which would ignore letter case,", "Cast it to text.")
    if re.fullmatch(_KNOW_LETTERS, name) and any(Fact.ASCII_LETTERS in value.facts for value in given):
        raise unsupported(
            f'COLLATE "C" with {_SPELLED.get(name, name)}', "Remove it: text is ordered by code point already."
        )
    listed = [entry for entry in BY_NAME.get(name, ()) if (entry.kind == "ordered") == is_ordered]
    if name in BY_NAME and not listed:
        raise unsupported(f"{name} {'with' if is_ordered else 'without'} WITHIN GROUP")
    found = _best([candidate for entry in listed if (candidate := _candidate(entry, names))], kinds)
    if len(found) != 1:
        raise _no_match(name, kinds, bool(found))
    entry, values = found[0].entry, _converted(found[0], given, compilation.is_exact)
    if compilation.has_infinity and not entry.takes_infinity:
        values = [columns.finite(value) if value.type.name in types.MOMENTS else value for value in values]
    by_name, arguments = dict(zip(names, values, strict=True)), values[: names.count(None)]
    for parameter in entry.parameters[len(arguments) :]:
        if parameter.name in by_name or parameter.default is not None:
            arguments.append(by_name.get(parameter.name) or literal(parameter.default, types.named(parameter.type)))
    return Call(entry, arguments, compilation.is_exact)


def _result_type(call: Call) -> Type:
    entry = call.entry
    if entry.result == "array":
        return next(value.type for value in call.arguments if value.type.element)
    return Type("array", types.named(entry.result)) if entry.kind == "set" else types.named(entry.result)


def in_warehouse(call: Call, aggregation: Aggregation | None = None) -> Expr:
    """The call's value. That of a function which returns a set is an array."""
    entry, arguments, how = call.entry, call.arguments, call.entry.translation
    if entry.folds and all(value.is_constant for value in arguments):
        return in_python(entry.folds, _result_type(call), *arguments)
    if isinstance(how, str):
        return filled(_result_type(call), how, *arguments)
    if isinstance(how, Python):
        return in_python(how.function, _result_type(call), *arguments, takes_null=how.takes_null)
    made = how(*([aggregation] if aggregation else []), *arguments)
    return entry.if_not_exact(made, *arguments) if entry.if_not_exact and not call.is_exact else made


def facts_of(call: Call) -> list[Fact]:
    has_text = any(value.type.scalar.name in (*STRINGS, *types.JSONS) for value in call.arguments)
    facts = {Fact.LOCAL: not call.entry.is_sent, Fact.NEEDS_UTF8: has_text, Fact.VOLATILE: call.entry.is_volatile}
    return [fact for fact, holds in facts.items() if holds]


def _at_origin(call: Call) -> Sql:
    name, arguments = call.entry.name, call.arguments
    if name == "extract":
        # PostgreSQL 13 has only date_part, which gives a double. That is exact for a field that is a whole number.
        is_whole = str(arguments[0].value).lower() in ("year", "quarter", "month", "week", "day", "hour", "minute")
        return typed(types.NUMERIC, t"pg_catalog.date_part({arguments})::numeric", *([] if is_whole else [Fact.LOCAL]))
    if not call.entry.is_operator:
        return sql(t"pg_catalog.{name}({arguments})")
    if any(value.type.name.endswith("range") for value in arguments):
        # An origin's own operator for one range type would outrank the built-in one, which is for all of them.
        name = f"OPERATOR(pg_catalog.{name})"
    return sql(t"({arguments[0]} {name} {arguments[1]})" if len(arguments) == 2 else t"({name} {arguments[0]})")


def translated(call: Call) -> Expr:
    made = in_warehouse(call)
    if made.is_constant:
        return made
    return replace(typed(made.type, paired(made, _at_origin(call), *facts_of(call))), json_path=made.json_path)


def apply(compilation: Compilation, name: str, *given: Expr) -> Expr:
    """An operator or a plain function, on values that are bound already."""
    call = resolve(compilation, name, given)
    if call.entry.kind != "function":
        raise failed(f"{name} is not an operator")
    return translated(call)
