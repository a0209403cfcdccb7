"""Finds the held rows of each range by their positions at the origin, in flat memory."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from carbon_ingest.lake import files
from carbon_ingest.lake.draft import Draft
from carbon_ingest.lake.spill import Spill, by_number
from carbon_ingest.model.checkpoint import Part

_SCHEMA = pa.schema([("position", pa.int64()), ("part", pa.uint32()), ("row", pa.uint32())])


class Places:
    """`spans` are the ranges as ascending pairs of positions. Rows outside all of them are doomed at once."""

    def __init__(self, draft: Draft, parts: Sequence[Part], spans: Sequence[tuple[int, int]]) -> None:
        self.draft, self.parts = draft, parts
        self.counts = [0] * len(spans)
        self._spill: Spill[int] = Spill(draft.memory // 8, draft.scratch)
        edges = np.array(spans, np.int64).reshape(-1)
        for number, part in enumerate(parts):
            rows = files.row_numbers(draft.live(part))
            positions = files.read_positions(draft.layout, part)
            positions = positions if len(rows) == len(positions) else positions[rows]
            slots = edges.searchsorted(positions, "right")
            if not (inside := slots & 1 == 1).all():
                draft.doom(part, files.bitmap(rows[~inside]))
                rows, positions, slots = rows[inside], positions[inside], slots[inside]
            table = pa.Table.from_arrays([positions, np.full(len(rows), number, np.uint32), rows], schema=_SCHEMA)
            table, piles = by_number(table, slots >> 1)
            self._spill.add(table, piles)
            for span, length in piles:
                self.counts[span] += length

    def keep_only(self, span: int, staying: NDArray[np.int64]) -> bool:
        """Dooms the span's other rows. If some of `staying` are not held, it dooms them all and returns False."""
        held = pa.concat_tables([_SCHEMA.empty_table(), *self._spill.read(span)])
        going = ~np.isin(held["position"].to_numpy(), staying, assume_unique=True)
        complete = len(going) - int(going.sum()) == len(staying)
        held = held.filter(going) if complete else held
        held, piles = by_number(held, held["part"].to_numpy().astype(np.int64))
        rows, start = held["row"].to_numpy(), 0
        for number, length in piles:
            self.draft.doom(self.parts[number], files.bitmap(rows[start : start + length]))
            start += length
        return complete

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spill.__exit__()
