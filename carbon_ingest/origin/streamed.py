"""The general transport: binary COPY, for views, wide rows and anything else that cannot be packed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from psycopg import sql

from carbon_ingest.origin import wire
from carbon_ingest.origin.connect import Link

_HEADER = 19
_TRAILER = b"\xff\xff"


def fetch(link: Link, query: sql.Composed, widths: Sequence[int | None], batch_bytes: int) -> Iterator[list[pa.Array]]:
    """Batches of raw columns."""
    skip = _HEADER
    for data, sizes in link.copy(sql.SQL("COPY ({}) TO STDOUT (FORMAT binary)").format(query), batch_bytes):
        sizes[0] -= skip
        if sizes[-1] == len(_TRAILER) and data.endswith(_TRAILER):
            sizes.pop()
        if not sizes:
            continue
        data += wire.PADDING
        lengths = np.array(sizes)
        at, columns, skip = skip + np.cumsum(lengths) - lengths + 2, [], 0
        for width in widths:
            lengths = wire.words(data, at)
            columns.append(wire.cut(data, at + 4, lengths, width))
            at += 4 + np.maximum(lengths, 0)
        yield columns
