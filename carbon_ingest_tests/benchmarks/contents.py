"""Checks a peer's Iceberg tables against the origin, by each column's count and sum. Ours are checked by VERIFY."""

import math
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import StaticTable

_COLUMNS = "SELECT table_name, column_name, udt_name FROM information_schema.columns WHERE table_schema = %s"
_NUMBERS = ("int2", "int4", "int8", "float4", "float8", "numeric")
_TEXTS = ("text", "varchar")


def _at_origin(db, table, kinds):
    sums = {**dict.fromkeys(_NUMBERS, "sum({}::float8)"), **dict.fromkeys(_TEXTS, "sum(octet_length({}))")}
    targets = [
        f"count({name}), coalesce({sums.get(kind, '0').format(name)}, 0)::float8" for name, kind in kinds.items()
    ]
    row = db.execute(f"SELECT {', '.join(targets)} FROM {table}").fetchone()
    return dict(zip([(name, fact) for name in kinds for fact in ("count", "sum")], row, strict=True))


def _in_lake(metadata, kinds):
    facts = Counter()
    for batch in StaticTable.from_metadata(str(metadata)).scan().to_arrow_batch_reader():
        for name in kinds.keys() & set(batch.schema.names):
            values = batch[name]
            facts[name, "count"] += len(values) - values.null_count
            if kinds[name] in (*_NUMBERS, *_TEXTS):
                numbers = pc.binary_length(values) if kinds[name] in _TEXTS else values.cast(pa.float64(), safe=False)
                facts[name, "sum"] += pc.sum(numbers, min_count=0).as_py()
    return facts


def difference(server, lake, schema, only):
    with server.connect() as db:
        tables = {}
        for table, column, kind in db.execute(_COLUMNS, [schema]):
            tables.setdefault(table, {})[column] = kind
        for table in only or tables:
            found = _in_lake(max(lake.glob(f"*/{table}/metadata/*.metadata.json")), tables[table])
            for (column, fact), value in _at_origin(db, f"{schema}.{table}", tables[table]).items():
                if not math.isclose(found[column, fact], value, rel_tol=1e-9):
                    return f"the {fact} of {table}.{column}"
    return None
