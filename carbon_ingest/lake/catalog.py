"""The Iceberg catalog: the embedded one, or one named in PyIceberg's configuration."""

import os
import re
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote as quote_url

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import FileIO, load_file_io

from carbon_ingest.errors import StorageError
from carbon_ingest.lake import schema as schemas
from carbon_ingest.lake.faults import asking_catalog, cause
from carbon_ingest.lake.table import ITEM_ID, LakeTable
from carbon_ingest.model.copy import Partitioning
from carbon_ingest.model.item import Item
from carbon_ingest.model.relation import Column
from carbon_ingest.model.value import new_id
from carbon_ingest.settings import Settings

EMBEDDED = "carbon"
_STAMP = "carbon.catalog-stamp"
_FILE_IO = {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
_PROPERTIES = {"format-version": "2", "commit.retry.num-retries": "0", "write.metadata.previous-versions-max": "10"}


class Lake:
    def __init__(self, settings: Settings, name: str | None) -> None:
        self.settings, self.name = settings, name
        self._file = settings.home / "catalog.db"
        self._loaded: Catalog | None = None
        self._inode: int | None = None
        self._lock = threading.Lock()

    def _catalog(self) -> Catalog:
        with self._lock:
            if self.name:
                self._loaded = self._loaded or load_catalog(self.name, **_FILE_IO)
                return self._loaded
            # Opening a missing file would create an empty catalog, which says "no such table" of everything.
            if not self._file.exists():
                raise StorageError(f"The catalog {self._file} is missing.", "Restore it from a backup.")
            inode = self._file.stat().st_ino
            if self._loaded is None or inode != self._inode:
                self._loaded, self._inode = self._embedded(self._file), inode
            return self._loaded

    def _embedded(self, file: Path) -> Catalog:
        warehouse = str(self.settings.folder("warehouse"))
        # In a URL, # and ? would end the path.
        scheme = "" if re.search(r"[#?;]", warehouse) else "file://"
        uri = f"sqlite:///{quote_url(str(file))}?timeout=30"
        return SqlCatalog(EMBEDDED, uri=uri, warehouse=scheme + warehouse, **_FILE_IO)

    def prepare(self, namespace: str) -> str:
        """Makes sure of the catalog and the namespace, and returns the stamp that identifies them."""
        with asking_catalog():
            if not self.name and not self._file.exists():
                with tempfile.TemporaryDirectory(dir=self.settings.folder()) as folder, suppress(FileExistsError):
                    self._embedded(Path(folder) / "new.db").close()
                    os.link(Path(folder) / "new.db", self._file)
            catalog = self._catalog()
            try:
                properties = catalog.load_namespace_properties(namespace)
            except NoSuchNamespaceError:
                # Catalogs report a race for the name in different ways. Reading it back settles whether it exists.
                with suppress(Exception):
                    catalog.create_namespace(namespace, {_STAMP: new_id()})
                properties = catalog.load_namespace_properties(namespace)
            if _STAMP not in properties:
                catalog.update_namespace_properties(namespace, updates={_STAMP: new_id()})
                properties = catalog.load_namespace_properties(namespace)
            return str(properties[_STAMP])

    def find(self, pointer: tuple[str, str], stamp: str) -> LakeTable | None:
        """None only if this very catalog says, explicitly, that there is no such table."""
        with asking_catalog():
            catalog = self._catalog()
            try:
                return LakeTable(catalog.load_table(pointer))
            except FileNotFoundError as error:
                raise StorageError(
                    f"The table's metadata is missing: {cause(error)}.",
                    "Its location is absolute. If the home or the warehouse was moved, move it back.",
                ) from None
            except NoSuchTableError as error:
                # PyIceberg's REST client raises this for any 404, a proxy's included.
                if type(catalog).__name__ == "RestCatalog" and not str(error).startswith("NoSuchTableException"):
                    raise
            if catalog.load_namespace_properties(pointer[0]).get(_STAMP) != stamp:
                raise StorageError(
                    f"The catalog is not the one that {'.'.join(pointer)} was created in.",
                    "Restore that catalog, or correct its configuration.",
                )
            return None

    def open(self, item: Item) -> LakeTable:
        table = self.find(item.pointer, item.catalog_stamp)
        if table is None or table.item_id != item.id:
            raise StorageError(
                f"The catalog no longer has the table {item.table}: something else dropped or replaced it.",
                "DROP TABLE it here, and create it again.",
            )
        return table

    def create(self, item: Item, columns: Sequence[Column], partitioning: Sequence[Partitioning]) -> LakeTable:
        schema = schemas.build(columns)
        spec = schemas.partition_spec(schema, partitioning)
        with asking_catalog():
            catalog, location = self._catalog(), item.location
            if location is None and isinstance(catalog, SqlCatalog):
                # By id, so that a renamed table and a new one of its old name never share a folder.
                folders = [re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] for name in item.pointer]
                location = f"{catalog.properties['warehouse'].rstrip('/')}/{'/'.join(folders)}-{item.id[:13]}"
            properties = _PROPERTIES | {ITEM_ID: item.id}
            return LakeTable(catalog.create_table(item.pointer, schema, location, spec, properties=properties))

    def drop(self, item: Item) -> None:
        """Removes the catalog's entry, and no file."""
        with asking_catalog(), suppress(NoSuchTableError):
            self._catalog().drop_table(item.pointer)

    def rename(self, item: Item, pointer: tuple[str, str]) -> None:
        with asking_catalog():
            self._catalog().rename_table(item.pointer, pointer)

    def io(self, location: str) -> FileIO:
        """For files that belong to no table."""
        with asking_catalog():
            return load_file_io(self._catalog().properties, location)

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()
