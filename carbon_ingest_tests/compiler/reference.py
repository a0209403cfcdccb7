"""Compares our answers with those of a real PostgreSQL, in UTC and a C.UTF-8 database."""

import math
import re
from decimal import Decimal

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.types import TypeInfo
from psycopg.types.string import TextLoader

from carbon_ingest.errors import CarbonError

COPY, ORIGIN = "copied.", "shop.public."
_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int32(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "bytea": pa.binary(),
    "uuid": pa.uuid(),
}
_MICROS = {"H": 3_600_000_000, "M": 60_000_000, "S": 1_000_000}


class Disagreement(AssertionError):
    pass


def is_refusal(error):
    """Whether it names what we lack, which is allowed where PostgreSQL has an answer."""
    return bool(
        re.search("is not supported|cannot hold|does not fit|than the limit|fit the format|fits its format", str(error))
    )


def _micros(clock):
    hours, minutes, seconds = clock.lstrip("+-").split(":")
    return int((int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * 10**6) * (-1 if clock[0] == "-" else 1)


def _moment(text, unit):
    year, rest = text.removesuffix(" BC").removesuffix("+00").split("-", 1)
    return np.datetime64(f"{1 - int(year) if text.endswith('BC') else int(year):04}-{rest}", unit).astype(int).item()


def _interval(text):
    """Months, days and microseconds, from ISO 8601 or from PostgreSQL's own style."""
    if text.startswith("P"):
        date, _, time = text.partition("T")
        parts = {unit: int(number) for number, unit in re.findall(r"(-?\d+)(\D)", date)}
        micros = sum(Decimal(number) * _MICROS[unit] for number, unit in re.findall(r"(-?[\d.]+)([HMS])", time))
        return parts.get("Y", 0) * 12 + parts.get("M", 0), parts.get("D", 0), micros
    parts = {unit: int(number) for number, unit in re.findall(r"([-+]?\d+) ([ymd])", text)}
    return (
        parts.get("y", 0) * 12 + parts.get("m", 0),
        parts.get("d", 0),
        _micros(text.split()[-1]) if ":" in text else 0,
    )


_READERS = {
    "bool": lambda text: text == "t",
    "int2": int,
    "int4": int,
    "int8": int,
    "float4": lambda text: float(np.float32(text)),
    "float8": float,
    "numeric": Decimal,
    "money": lambda text: Decimal(re.sub("[$,]", "", text)),
    "date": lambda text: _moment(text, "D"),
    "time": _micros,
    "timestamp": lambda text: _moment(text, "us"),
    "timestamptz": lambda text: _moment(text, "us"),
    "bytea": lambda text: bytes.fromhex(text[2:]),
    "interval": _interval,
}


def _values(column):
    """Dates and times as numbers, since Python's own types cannot hold them all."""
    column = column.combine_chunks()
    element = getattr(column.type, "value_type", column.type)
    if pa.types.is_temporal(element):
        number = pa.int32() if element == pa.date32() else pa.int64()
        column = column.view(pa.list_(number) if pa.types.is_list(column.type) else number)
    return column.to_pylist()


def _is_same(ours, text, kind, *, rounds):
    if ours is None or text is None or isinstance(text, list) != isinstance(ours, list):
        return ours is text
    if isinstance(text, list):
        return len(ours) == len(text) and all(
            _is_same(a, b, kind, rounds=rounds) for a, b in zip(ours, text, strict=True)
        )
    theirs = _READERS.get(kind, str)(text)
    if kind == "numeric":
        ours = Decimal(ours)
        if rounds and ours.is_finite() and theirs.is_finite():
            return abs(ours - theirs) <= max(
                abs(theirs) / 10**15, Decimal(1).scaleb(min(theirs.as_tuple().exponent, -16))
            )
        return ours == theirs or (ours.is_nan() and theirs.is_nan())
    if kind.startswith("float"):
        tolerance = (1e-9 if kind == "float8" else 1e-4) * rounds
        return math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance) or (
            math.isnan(ours) and math.isnan(theirs)
        )
    return (_interval(ours) if kind == "interval" else str(ours) if kind == "uuid" else ours) == theirs


class Reference:
    """In a query, `@` stands before the name of a table."""

    def __init__(self, shop):
        self.shop, self.db = shop, shop.server.connect(shop.database)
        self.db.execute("SET TimeZone = UTC; SET DateStyle = 'ISO, MDY'; SET jit = off; SET statement_timeout = '20s'")
        self.version = self.db.info.server_version // 10_000
        self.names = {}
        for name in ("level", "citext"):
            TypeInfo.fetch(self.db, name).register(self.db)
        for info in list(self.db.adapters.types):
            self.db.adapters.register_loader(info.oid, TextLoader)
            self.names |= {info.oid: info.name, info.array_oid: info.name}

    @staticmethod
    def _over(query, prefix):
        return re.sub(r"(?<=[ (])@(?=[a-z])", prefix, query)

    def theirs(self, query):
        """The columns and the rows, or the error."""
        try:
            cursor = self.db.execute(self._over(query, "reference."))
        except psycopg.Error as error:
            return error
        return cursor.description, cursor.fetchall()

    def ours(self, query, route):
        try:
            return self.shop.client.sql(self._over(query, route)).to_arrow()
        except CarbonError as error:
            return error

    def runs_at_origin(self, query):
        return "whole at the origin" in str(self.ours(f"EXPLAIN {query}", ORIGIN))

    def check(self, query, route, *, rounds=False):
        """Raises unless we agree or refuse. Returns 'answered', 'refused' or 'failed', as it does in PostgreSQL."""
        expected, found = self.theirs(query), self.ours(query, route)
        if isinstance(expected, Exception) or isinstance(found, Exception):
            if (
                isinstance(found, Exception)
                and "DuckDB" not in str(found)
                and "rejected the query: syntax" not in str(found)
            ):
                if isinstance(expected, Exception):
                    return "failed"
                if is_refusal(found):
                    return "refused"
            said = [
                str(side).splitlines()[0] if isinstance(side, Exception) else "an answer" for side in (found, expected)
            ]
            raise Disagreement(f"{query}\n  on {route} ours: {said[0]}\n  PostgreSQL: {said[1]}")
        columns, rows = expected
        for column, field in zip(columns, found.schema, strict=True):
            kind, element = self.names[column.type_code], getattr(field.type, "value_type", field.type)
            is_decimal = kind in ("numeric", "money") and pa.types.is_decimal(element)
            if not (is_decimal or element == _ARROW_TYPES.get(kind, pa.string())) or not field.name.startswith(
                column.name
            ):
                raise Disagreement(f"{query}\n  on {route} ours: {field}\n  PostgreSQL: {column.name}: {kind}")
        ours = list(zip(*map(_values, found.columns), strict=True))
        if len(ours) != len(rows):
            raise Disagreement(
                f"{query}\n  on {route} ours: {len(ours)} rows {ours[:5]}\n  PostgreSQL: {len(rows)} {rows[:5]}"
            )
        for our_row, row in zip(ours, rows, strict=True):
            for value, text, column in zip(our_row, row, columns, strict=True):
                if not _is_same(value, text, self.names[column.type_code], rounds=rounds):
                    raise Disagreement(f"{query}\n  on {route} ours: {value!r}\n  PostgreSQL: {text!r} in {row}")
        return "answered"

    def check_each(self, query, keys, route, *, rounds=False, errors=1):
        """`query` has `$keys` in it, for the rows or groups to take. Returns how many of them were answered."""

        def of(some):
            return query.replace("$keys", ", ".join(map(str, some)))

        def answered(some, depth):
            if not some or self.check(of(some), route, rounds=rounds) == "answered":
                return len(some)
            halves = (some[: len(some) // 2], some[len(some) // 2 :]) if len(some) > 1 and depth else ()
            return sum(answered(half, depth - 1) for half in halves)

        failures = {}
        if isinstance(self.theirs(of(keys)), Exception):
            failures = {key: error for key in keys if isinstance(error := self.theirs(of([key])), Exception)}
        causes = {re.sub(r'".*', "", str(error), flags=re.S): key for key, error in failures.items()}
        for key in list(causes.values())[:errors]:
            self.check(of([key]), route)
        return answered([key for key in keys if key not in failures], 3)
