"""Whether a draft would change anything, judged by contents."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from carbon_ingest.lake import files
from carbon_ingest.lake.draft import Draft
from carbon_ingest.lake.engine import engine
from carbon_ingest.lake.hashing import Hashes, mix, row_hashes
from carbon_ingest.model.checkpoint import POSITION

_REMEMBERED_ROWS = 1_000_000


class Difference(Enum):
    NONE = auto()
    POSITIONS = auto()
    """The same rows, in other places at the origin."""
    CONTENTS = auto()


def difference(draft: Draft, *, held_positions: bool) -> Difference:
    """Compares the held rows that would go with the rows that would come."""
    going = [(part, draft.doomed[part.path]) for part in draft.held if draft.doomed.get(part.path)]
    count = sum(len(draft.surviving(part)) for part in draft.added)
    if count != sum(len(rows) for _, rows in going):
        return Difference.CONTENTS
    placed = draft.layout.with_positions and held_positions
    same = Difference.NONE if placed or not draft.layout.with_positions else Difference.POSITIONS
    if not count:
        return same
    names = None if placed else draft.layout.arrow.names
    balance, remembered = np.zeros(2, np.uint64), []
    with engine(draft.memory // 4, draft.scratch) as db:

        def hashed(tables: Iterable[pa.Table]) -> Iterator[tuple[Hashes, Hashes]]:
            for table in tables:
                rows = row_hashes(db, table.columns[: len(draft.layout.arrow)], table.num_rows)
                places = mix(rows, table[POSITION].to_numpy().view(np.uint64)) if placed else rows
                yield rows, np.array([rows.sum(), places.sum()], np.uint64)

        for hashes, sums in hashed(draft.read(draft.added, names)):
            balance += sums
            remembered += [hashes] if count <= _REMEMBERED_ROWS else []
        coming = np.sort(np.concatenate(remembered)) if remembered else None
        for hashes, sums in hashed(
            table for part, rows in going for table in files.read(draft.layout, part, rows, names)
        ):
            # A real change nearly always shows in the first file, which saves reading the others.
            if coming is not None and (coming.take(coming.searchsorted(hashes), mode="clip") != hashes).any():
                return Difference.CONTENTS
            balance -= sums
    return Difference.CONTENTS if balance[0] else Difference.POSITIONS if balance[1] else same
