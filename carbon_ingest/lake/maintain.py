"""Removes snapshots and files that nothing needs. Callers hold the item's lease."""

from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass

from pyarrow.fs import FileSelector, FileType
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table.snapshots import Snapshot

from carbon_ingest.lake import files
from carbon_ingest.lake.table import FENCE, LakeTable


@dataclass(frozen=True)
class Removed:
    files: int = 0
    bytes: int = 0


def _unreferenced(table: LakeTable, *, with_fenced: bool) -> list[Snapshot]:
    """Oldest first."""
    refs = table.iceberg.refs()
    named = {ref.snapshot_id for name, ref in refs.items() if not (with_fenced and name.startswith(FENCE))}
    snapshots = [each for each in table.iceberg.snapshots() if each.snapshot_id not in named]
    return sorted(snapshots, key=lambda each: each.sequence_number or 0)


def surplus(table: LakeTable, keep: int) -> list[int]:
    """The snapshots that the next commit should expire. They go several at a time, since finding their files costs."""
    old = _unreferenced(table, with_fenced=True)
    spare = len(old) + 2 - keep
    return [each.snapshot_id for each in old[:spare]] if spare > keep // 3 else []


def older_than(table: LakeTable, moment: float) -> list[int]:
    """The snapshots that stopped being current before the moment."""
    ended = {each.parent_snapshot_id: each.timestamp_ms for each in table.iceberg.snapshots()}
    old = _unreferenced(table, with_fenced=False)
    return [each.snapshot_id for each in old if ended.get(each.snapshot_id, each.timestamp_ms) <= moment * 1000]


def _needed_by(io: FileIO, snapshots: Iterable[Snapshot], known: Set[str] = frozenset()) -> set[str]:
    paths: set[str] = set()
    for snapshot in snapshots:
        paths.add(snapshot.manifest_list)
        for manifest in snapshot.manifests(io):
            if manifest.manifest_path not in paths and manifest.manifest_path not in known:
                paths.add(manifest.manifest_path)
                paths.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(io))
    return paths


def remove_expired(before: LakeTable, after: LakeTable) -> Removed:
    io, retained = after.iceberg.io, {each.snapshot_id for each in after.iceberg.snapshots()}
    expired = [each for each in before.iceberg.snapshots() if each.snapshot_id not in retained]
    if not expired:
        return Removed()
    needed = _needed_by(io, after.iceberg.snapshots())
    garbage = [path for path in _needed_by(io, expired, needed) - needed if path.startswith(after.location + "/")]
    size = 0
    for path in garbage:
        with suppress(FileNotFoundError):
            size += len(io.new_input(path))
    files.delete(io, garbage)
    return Removed(len(garbage), size)


def remove_orphans(table: LakeTable, staged: Iterable[str], moment: float) -> Removed:
    metadata = table.iceberg.metadata
    needed = {table.iceberg.metadata_location, *staged, *_needed_by(table.iceberg.io, metadata.snapshots)}
    needed |= {entry.metadata_file for entry in metadata.metadata_log}
    needed |= {each.statistics_path for each in (*metadata.statistics, *metadata.partition_statistics)}
    return sweep(table.iceberg.io, table.location, needed, moment)


def remove_all_but_current(table: LakeTable) -> Removed:
    """Earlier metadata goes too: its checkpoints and statistics hold values."""
    needed = {table.iceberg.metadata_location, *_needed_by(table.iceberg.io, table.iceberg.metadata.snapshots)}
    return sweep(table.iceberg.io, table.location, needed)


def sweep(io: FileIO, location: str, needed: Iterable[str] = (), moment: float = float("inf")) -> Removed:
    """Deletes every file under the location that is not needed and was written before the moment."""
    assert isinstance(io, PyArrowFileIO)
    scheme, host, root = io.parse_location(location, io.properties)
    store = io.fs_by_scheme(scheme, host)
    spared = {
        io.parse_location(each, io.properties)[2] for path in needed for each in (path, files.positions_path(path))
    }
    found = store.get_file_info(FileSelector(root, allow_not_found=True, recursive=True))
    stored = [each for each in found if each.type == FileType.File]
    garbage = [each for each in stored if each.path not in spared and each.mtime_ns <= moment * 1e9]
    for each in garbage:
        with suppress(FileNotFoundError):
            store.delete_file(each.path)
    if found and len(garbage) == len(stored) and not spared:
        with suppress(FileNotFoundError):
            store.delete_dir(root)
    return Removed(len(garbage), sum(each.size for each in garbage))
