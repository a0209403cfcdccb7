"""Copies tables into Iceberg with dlt, in the peers' environment: `peer_dlt.py URL FOLDER BACKEND SCHEMA [TABLE]`."""

import os
import sys
import time

os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}

import dlt
import pyiceberg.catalog.sql  # noqa: F401  Imports are left out of the time, as ours are.
from dlt.sources.sql_database import sql_database


def main(url, folder, backend, schema, *tables):
    began = time.perf_counter()
    destination = dlt.destinations.filesystem(f"{folder}/lake")
    pipeline = dlt.pipeline("peer", destination=destination, pipelines_dir=f"{folder}/state")
    source = sql_database(
        url.replace("postgresql:", "postgresql+psycopg2:"),
        schema,
        table_names=list(tables) or None,
        backend=backend,
        backend_kwargs={"conn": url} if backend == "connectorx" else {"tz": "UTC"},
    )
    pipeline.run(source, table_format="iceberg")
    counts = pipeline.last_trace.last_normalize_info.row_counts
    print(time.perf_counter() - began, sum(rows for name, rows in counts.items() if not name.startswith("_dlt")))


if __name__ == "__main__":
    main(*sys.argv[1:])
