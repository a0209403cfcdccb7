"""A warm Python client in a process of its own, so that its memory can be told apart. One statement a line."""

import json
import resource
import sys
import time

import carbon_ingest


def main():
    with carbon_ingest.connect() as client:
        for line in sys.stdin:
            began, cpu = time.perf_counter(), time.process_time()
            rows = list(client.sql(line))
            spent = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(json.dumps(spent | {"peak": peak, "rows": rows}, default=str), flush=True)


if __name__ == "__main__":
    main()
