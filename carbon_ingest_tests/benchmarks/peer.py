"""Copies tables into Iceberg with a peer, in the peers' environment: `peer.py TOOL URL FOLDER SCHEMA [TABLE [KEY]]`.

With a key, dlt upserts the rows whose `version` has risen since its last run in that folder. Imports are left out of the
time that it prints, as they are from a warm client's.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}

import connectorx
import dlt
from dlt.sources.sql_database import sql_database
from pyiceberg.catalog.sql import SqlCatalog
from sqlalchemy import NullPool, create_engine


def with_dlt(backend, url, folder, schema, table=None, key=None):
    pipeline = dlt.pipeline(
        "peer", destination=dlt.destinations.filesystem(f"{folder}/lake"), pipelines_dir=f"{folder}/state"
    )
    source = sql_database(
        create_engine(url.replace("postgresql:", "postgresql+psycopg2:"), poolclass=NullPool),
        schema,
        table_names=table and [table],
        include_views=bool(table),
        backend=backend,
        backend_kwargs={"conn": url} if backend == "connectorx" else {"tz": "UTC"},
    )
    if key:
        # dlt upserts a thousand rows a commit, which would take hours for the first load.
        upsert = {"disposition": "merge", "strategy": "upsert"}
        source.resources[table].apply_hints(
            primary_key=key,
            incremental=dlt.sources.incremental("version", range_start="open"),
            write_disposition="append" if pipeline.first_run else upsert,
        )
    pipeline.run(source, table_format="iceberg")


def with_connectorx(url, folder, schema, table):
    rows = connectorx.read_sql(url, f"SELECT * FROM {schema}.{table}", return_type="arrow")
    catalog = SqlCatalog("peer", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")
    catalog.create_namespace("peer")
    catalog.create_table(("peer", table), rows.schema).append(rows)


def main(tool, *arguments):
    began, cpu = time.perf_counter(), time.process_time()
    if tool == "connectorx+pyiceberg":
        with_connectorx(*arguments)
    else:
        with_dlt(tool.removeprefix("dlt+"), *arguments)
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu, "peak": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
