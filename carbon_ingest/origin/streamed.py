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
    for messages in link.copy(sql.SQL("COPY ({}) TO STDOUT (FORMAT binary)").format(query), batch_bytes):
        messages[0], skip = messages[0][skip:], 0
        if messages[-1] == _TRAILER:
            messages.pop()
        if not messages:
            continue
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        data = b"".join([*messages, wire.PADDING])
        messages.clear()
        at, columns = np.cumsum(sizes) - sizes + 2, []
        for width in widths:
            lengths = wire.words(data, at)
            columns.append(wire.cut(data, at + 4, lengths, width))
            at += 4 + np.maximum(lengths, 0)
        yield columns
