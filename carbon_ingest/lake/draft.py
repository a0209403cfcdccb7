"""A table's next contents while they are being worked out: its files, and the rows that go from them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from carbon_ingest.lake import files
from carbon_ingest.lake.files import Layout
from carbon_ingest.model.checkpoint import Part


@dataclass
class Draft:
    layout: Layout
    memory: int
    scratch: Path
    held: list[Part]
    """The published files."""
    added: list[Part] = field(default_factory=list)
    doomed: dict[str, BitMap] = field(default_factory=dict)
    """Rows that are live now and will not be, by file."""
    _deleted: dict[str, BitMap] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def doom(self, part: Part, rows: BitMap) -> None:
        with self._lock:
            self.doomed[part.path] = self.doomed.get(part.path, BitMap()) | rows

    def doom_held(self) -> None:
        for part in self.held:
            self.doom(part, self.live(part))

    def live(self, part: Part) -> BitMap:
        if part.path not in self._deleted:
            self._deleted[part.path] = files.deleted_rows(self.layout, part)
        return files.every_row(part) - self._deleted[part.path]

    def surviving(self, part: Part) -> BitMap:
        return self.live(part) - self.doomed.get(part.path, BitMap())

    def read(self, parts: Iterable[Part], names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows of these files that survive."""
        for part in parts:
            yield from files.read(self.layout, part, self.surviving(part), names)
