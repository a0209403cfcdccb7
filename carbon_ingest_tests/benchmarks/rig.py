"""What the measurements share: an origin, a home, the yardstick and the peers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import carbon_ingest
from carbon_ingest.origin.throwaway import program

HERE = Path(__file__).parent
PEERS = HERE.parents[1] / ".peers" / "bin" / "python"


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Rig:
    def __init__(self, server):
        self.server = server
        self.url = f"postgresql://postgres:{server.password}@127.0.0.1:{server.port}/postgres"
        server.execute("CREATE TABLE IF NOT EXISTS warm AS SELECT 1 AS i")
        with carbon_ingest.connect() as client:
            client.set_credential("origin", "postgres", server.password)
            address = f"host '127.0.0.1', port {server.port}, database 'postgres', credential 'origin'"
            client.sql(f"CREATE CONNECTION origin TYPE POSTGRESQL OPTIONS ({address})")

    def psql(self, statement):
        return timed(
            lambda: subprocess.run([program("psql"), self.url, "-c", statement], stdout=subprocess.DEVNULL, check=True)
        )

    def dump(self, table):
        return self.psql(
            f"COPY (TABLE {table}) TO STDOUT (FORMAT binary)"
            if table.endswith("view")
            else f"COPY {table} TO STDOUT (FORMAT binary)"
        )

    @contextmanager
    def client(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, HERE / "worker.py"], **pipes) as worker:

            def run(statement):
                print(statement, file=worker.stdin, flush=True)
                return json.loads(worker.stdout.readline())

            run("CREATE TABLE warm AS SELECT * FROM origin.public.warm; REFRESH TABLE warm; DROP TABLE warm")
            yield run

    def dlt(self, backend, schema, *tables):
        """Its seconds and rows, or None if it fails."""
        with tempfile.TemporaryDirectory() as folder:
            command = [PEERS, HERE / "peer_dlt.py", self.url, folder, backend, schema, *tables]
            done = subprocess.run(
                command, capture_output=True, text=True, env=os.environ | {"DLT_DATA_DIR": folder}, check=False
            )
        if done.returncode:
            print(f"  dlt with {backend} failed: {' '.join(done.stderr.split())[-400:]}")
            return None
        seconds, rows = done.stdout.split()[-2:]
        return float(seconds), int(rows)
