"""What a name means at each place in a query, and what is collected while the query is compiled."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from carbon_ingest.compiler.fragments import Expr, Fact, Sql, TableColumn, joined, paired, record, sql, typed
from carbon_ingest.compiler.nodes import Fields, Node
from carbon_ingest.compiler.refusals import failed, nearest, unsupported
from carbon_ingest.compiler.types import BOOL, INT8, Type
from carbon_ingest.errors import NotFoundError
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import ROW_ID, Column

Named = tuple[str, Expr]
GROUPS = -1

_LONGEST_GUARD, _MOST_GUARDS = 2_000, 8
_NOT_REPEATABLE = {Fact.SUBQUERY, Fact.WINDOW, Fact.VOLATILE, Fact.RETURNS_SET}


@dataclass(frozen=True)
class Table:
    """A table that a query reads."""

    columns: Sequence[Column]
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Use:
    """A fact: the expression uses this column of this SELECT's FROM. For an aggregate or a grouped value, `source` is GROUPS."""

    select: int
    source: int
    name: str


@dataclass(frozen=True)
class Relation:
    """A compiled query. Its `columns` give each one's name and type, and are not for use as SQL."""

    sql: Sql
    columns: Sequence[Named]
    numbered: Sql | None = None
    """If it is sorted: the same query, for which DuckDB gives each row's number as one more column."""


@dataclass(frozen=True)
class Source:
    """One item of a FROM."""

    number: int
    alias: str
    columns: Sequence[Named]
    table: int | None = None
    key: tuple[str, ...] = ()
    is_nullable: bool = False
    """An outer join can give it a row of NULLs."""
    place: Sql | None = None
    """For a function or a sorted query: the number of each of its rows."""
    is_scalar: bool = False
    """For a function of one column, which its alias then stands for."""


@dataclass
class Compilation:
    tables: Sequence[Table]
    table_at: Mapping[int, int]
    """The index of the table that is named at each place in the text. Any other name is that of a CTE."""
    now: int
    is_exact: bool
    has_infinity: bool
    """The query has an infinite date or timestamp, which DuckDB's functions would turn into NULL."""
    bind_expression: Callable[[Scope, Node], Expr]
    bind_query: Callable[[Scope, Fields], Relation]
    conditions: dict[int, list[Expr]] = field(default_factory=dict)
    """For each table, the conditions that every row which the query uses must meet."""
    limits: dict[int, int] = field(default_factory=dict)
    """How many of a table's rows are enough, once they meet its conditions."""
    subqueries: dict[Hashable, str] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)


@dataclass
class Groups:
    """A SELECT's groups. DuckDB computes their keys and aggregates in a subquery, and the rest of the SELECT from those."""

    select: int
    values: dict[str, Expr] = field(default_factory=dict)
    """The grouped expressions, by what the origin is sent for them."""
    keys: dict[str, Sql] = field(default_factory=dict)
    computed: dict[str, Sql] = field(default_factory=dict)
    unique_sources: set[int] = field(default_factory=set)
    """Those whose key is grouped, so that each of their other columns has one value in a group."""
    dependent: list[Expr] = field(default_factory=list)

    def column(self, kind: Type, value: Sql) -> Expr:
        """Has the subquery compute the value."""
        self.computed.setdefault(value.warehouse, value)
        name = f"g{self.select}_{list(self.computed).index(value.warehouse)}"
        kept = value.facts & {Fact.LOCAL, Fact.NEEDS_UTF8, Fact.ASCII_LETTERS}
        return Expr(name, value.origin, kept | {Use(self.select, GROUPS, "")}, type=kind)


@dataclass(frozen=True)
class Scope:
    compilation: Compilation
    parent: Scope | None = None
    select: int = -1
    sources: Sequence[Source] = ()
    columns: Sequence[Named] = ()
    """Those that need no table's name, in the order of `*`."""
    ctes: Mapping[str, Relation] = field(default_factory=dict)
    clause: str = "this clause"
    groups: Groups | None = None
    """Set where aggregates are allowed."""
    windows: Mapping[str, Fields] | None = None
    """Set where window functions are allowed: the windows that have names."""
    stage: list[Sql] | None = None
    """Set where functions may return sets: what `staged` has collected."""
    guards: tuple[Expr, ...] = ()
    """Conditions under which PostgreSQL would not compute this place at all. DuckDB may, and must not fail there."""
    may_be_skipped: bool = False
    """True under any such condition, even one that is too costly to be among the guards."""

    @property
    def is_exact(self) -> bool:
        return self.compilation.is_exact

    def bind(self, node: Node) -> Expr:
        return self.compilation.bind_expression(self, node)

    def subquery(self, node: Node) -> Relation:
        return self.compilation.bind_query(self, node["SelectStmt"])

    def within(self, clause: str) -> Scope:
        """For a place that sees single rows."""
        return replace(self, clause=clause, groups=None, windows=None, stage=None, guards=())

    def unless(self, *skips: Expr) -> Scope:
        """For a place that is skipped where one of these is true."""
        usable = [s for s in skips if len(s.warehouse) < _LONGEST_GUARD and not s.facts & _NOT_REPEATABLE]
        return replace(
            self, guards=(*self.guards, *usable)[-_MOST_GUARDS:], may_be_skipped=self.may_be_skipped or bool(skips)
        )

    def guarded(self, value: Expr, *, by_any: bool = False) -> Expr:
        """NULL where its place is skipped. So that joins keep their plans, only guards on the value's own tables count."""
        own = {use.source for use in value.each(Use)}
        guards = [guard for guard in self.guards if by_any or {use.source for use in guard.each(Use)} <= own]
        if not guards or not own:
            return value
        whens = joined((sql(t"WHEN {guard} THEN NULL") for guard in guards), " ")
        return typed(value.type, paired(t"(CASE {whens} ELSE {value} END)", value))

    def staged(self, value: Expr) -> Expr:
        """Has DuckDB compute the value in a step before the select list, and gives its name."""
        if self.stage is None or value.warehouse.isidentifier():
            return value
        name = f"s{next(self.compilation.numbers)}"
        self.stage.append(sql(t"{value} AS {name}"))
        return Expr(name, value.origin, value.facts, type=value.type)

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def grouped(self, value: Expr) -> Expr:
        """The group's value, if the expression is one that is grouped by."""
        return self.groups.values.get(value.origin, value) if self.groups and not value.is_constant else value

    def seen(self, value: Expr) -> Expr:
        """A column of this scope's FROM, as it is after any grouping."""
        value, groups = self.grouped(value), self.groups
        if groups and (uses := value.each(Use)) and all(use.source in groups.unique_sources for use in uses):
            groups.dependent.append(value)
            return replace(groups.column(value.type, paired(t"any_value({value})", value)), column=value.column)
        return value

    def source(self, alias: str) -> tuple[Scope, Source] | None:
        found = ((scope, source) for scope in self.outwards() for source in scope.sources if source.alias == alias)
        return next(found, None)

    def star(self, alias: str | None) -> list[Named]:
        scope, source = self._source_called(alias) if alias else (self, None)
        if not source and not self.sources:
            raise failed("SELECT * needs a FROM")
        return [(name, scope.seen(value)) for name, value in (source or self).columns if name != ROW_ID]

    def whole_row(self, alias: str) -> Expr:
        scope, source = self._source_called(alias)
        if source.is_scalar:
            return self.star(alias)[0][1]
        row = record(self.star(alias))
        if not source.is_nullable:
            return row
        is_present = scope.seen(typed(BOOL, t"has_row_{source.number}", Use(scope.select, source.number, alias)))
        return typed(row.type, t"(CASE WHEN {is_present} THEN {row} END)")

    def _source_called(self, alias: str) -> tuple[Scope, Source]:
        if found := self.source(alias):
            return found
        aliases = [source.alias for scope in self.outwards() for source in scope.sources]
        raise NotFoundError(f"The query has no table or alias {quote(alias)} at this place.", nearest(alias, aliases))

    def column(self, name: str, alias: str | None = None) -> Expr:
        if alias:
            scope, source = self._source_called(alias)
            places = [(scope, source.columns)]
        else:
            places = [(scope, scope.columns) for scope in self.outwards()]
        for scope, columns in places:
            found = [value for called, value in columns if called == name]
            if len(found) > 1:
                raise failed(f"the column {quote(name)} is ambiguous", "Put its table's name before it.")
            if found:
                return (
                    scope.seen(found[0])
                    if scope.select == self.select
                    else scope.guarded(_correlated(scope.seen(found[0])), by_any=True)
                )
        if not alias and self.source(name):
            return self.whole_row(name)
        hint = nearest(name, (called for _, columns in places for called, _ in columns))
        where = f"{quote(alias)} has" if alias else "The query's tables have"
        raise NotFoundError(f"{where} no column {quote(name)}.", hint or "See DESCRIBE for a table's columns.")


def _correlated(value: Expr) -> Expr:
    """DuckDB runs a subquery once for outer values that are equal, as 1 month and 30 days are. A table's own are still text."""
    if value.type.scalar.name == "interval" and not value.each(TableColumn):
        raise unsupported(
            "A computed interval of an outer query, in a subquery or in a function of FROM,", "Pass it as text."
        )
    return value


def outputs(compilation: Compilation, relation: Relation, *, has_number: bool = False) -> tuple[Sql, list[Named]]:
    """The query as an item of a FROM, and its columns there. No two columns in a statement have the same name.

    With `has_number`, its SQL is a `Relation.numbered`, and that number is the last column.
    """
    alias = f"r{next(compilation.numbers)}"
    described = [*relation.columns, *([("", Expr("", "", type=INT8))] if has_number else ())]
    names = [f"{alias}_{index}" for index in range(len(described))]

    def named(name: str, value: Expr) -> Expr:
        if value.type.name == "unknown":
            return value
        return Expr(name, name, value.facts & {Fact.ASCII_LETTERS}, type=value.type, column=value.column)

    listed = Sql(", ".join(names), ", ".join(names[: len(relation.columns)]))
    columns = [(called, named(name, value)) for name, (called, value) in zip(names, described, strict=True)]
    return sql(t"({relation.sql}) AS {alias} ({listed})"), columns
