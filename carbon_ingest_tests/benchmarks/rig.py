"""What the measurements share: an origin, a home, the yardstick and the peers."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import carbon_ingest
from carbon_ingest.origins.postgres.throwaway_server import program
from carbon_ingest_tests.benchmarks import contents

HERE = Path(__file__).parent
PEERS = HERE.parents[1] / ".peers" / "bin" / "python"
DLT = ("dlt+connectorx", "dlt+pyarrow")


@dataclass(frozen=True, order=True)
class Spent:
    seconds: float
    cpu: float = 0
    origin: float = 0
    """The origin's CPU."""
    peak: int = 0
    written: int = 0
    rows: list = field(default_factory=list, compare=False)


def timed(work):
    began = time.perf_counter()
    work()
    return Spent(time.perf_counter() - began)


def middle(rounds):
    rounds = sorted(rounds)
    return rounds[len(rounds) // 2]


def report(what, spent, other=None, against="the dump"):
    ratio = f"{spent.seconds / other.seconds:6.2f}x {against} ({other.seconds:.3f} s)" if other else ""
    facts = {
        "CPU {:.2f} s": spent.cpu,
        "origin's {:.2f} s": spent.origin,
        "peak {:.0f} MB": spent.peak / 1e6,
        "wrote {:.0f} MB": spent.written / 1e6,
    }
    said = ", ".join(form.format(value) for form, value in facts.items() if value)
    print(f"  {what:44} {spent.seconds:7.3f} s {ratio:42} {said}".rstrip(), flush=True)


def copy_of(table, name=None, connection="origin"):
    return f"CREATE TABLE {name or table} AS SELECT * FROM {connection}.public.{table}"


def bytes_under(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


class Rig:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        server.execute("CREATE TABLE warm AS SELECT 1 AS i")

    def fresh_home(self, name):
        self.home = self.folder / name
        os.environ["CARBON_HOME"] = str(self.home)
        with carbon_ingest.connect() as client:
            client.set_credential("origin", "postgres", self.server.password)
        self.add_connection("origin", self.server.port)

    def add_connection(self, name, port):
        with carbon_ingest.connect() as client:
            address = f"host '127.0.0.1', port {port}, database 'postgres', credential 'origin'"
            client.sql(f"CREATE CONNECTION {name} TYPE POSTGRESQL OPTIONS ({address})")

    def url(self, port=None):
        return f"postgresql://postgres:{self.server.password}@127.0.0.1:{port or self.server.port}/postgres"

    def _origin_cpu(self):
        """Of the postmaster, of the backends that have ended, and of those that have not."""
        time.sleep(0.05)
        pid, ticks = (self.server.data / "postmaster.pid").read_text().split()[0], 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15])) if pid in (stat.parent.name, fields[1]) else 0
        return ticks / os.sysconf("SC_CLK_TCK")

    def _watching(self, work, folder):
        origin, size = self._origin_cpu(), bytes_under(folder)
        spent = work()
        return replace(spent, origin=self._origin_cpu() - origin, written=max(bytes_under(folder) - size, 0))

    def process(self, *command, **environment):
        """A whole process, start to end."""

        def work():
            began, used = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True, env=os.environ | environment
            )
            return Spent(
                time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(used[:2])
            )

        return self._watching(work, self.home / "warehouse")

    def psql(self, statement, port=None):
        return self.process(program("psql"), self.url(port), "-c", statement)

    def dump(self, table, port=None):
        return self.psql(
            f"COPY {f'(TABLE {table})' if table.endswith('view') else table} TO STDOUT (FORMAT binary)", port
        )

    @contextmanager
    def client(self, *, warms_up=True, **environment):
        """Runs statements in a warm client, which has a process of its own."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
        with subprocess.Popen([sys.executable, HERE / "worker.py"], **pipes) as worker:

            def work(statement):
                print(" ".join(statement.split()), file=worker.stdin, flush=True)
                return Spent(**json.loads(worker.stdout.readline()))

            if warms_up:
                work(f"{copy_of('warm')}; REFRESH TABLE warm; DROP TABLE warm PURGE")
            yield lambda statement: self._watching(lambda: work(statement), self.home / "warehouse")

    def peer(self, tool, folder, schema, *table_and_key, whole_process=False):
        """None if it fails or its result is wrong, which is printed."""
        folder.mkdir(exist_ok=True)

        def work():
            command, began = (
                [PEERS, HERE / "peer.py", tool, self.url(), folder, schema, *table_and_key],
                time.perf_counter(),
            )
            done = subprocess.run(
                command, capture_output=True, text=True, check=True, env=os.environ | {"DLT_DATA_DIR": str(folder)}
            )
            spent = Spent(**json.loads(done.stdout.splitlines()[-1]))
            return replace(spent, seconds=time.perf_counter() - began) if whole_process else spent

        try:
            spent = self._watching(work, folder / "lake")
        except subprocess.CalledProcessError as failure:
            print(f"  {tool} failed: {' '.join(failure.stderr.split())[-200:].replace(self.server.password, '')}")
            return None
        if wrong := contents.difference(self.server, folder / "lake", schema, table_and_key[:1]):
            print(f"  {tool} is wrong about {wrong}")
            return None
        return spent
