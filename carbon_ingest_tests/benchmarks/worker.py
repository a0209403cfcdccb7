"""A warm Python client in a process of its own, so that its memory can be told apart. One statement a line."""

import json
import re
import sys
import time
from pathlib import Path

import carbon_ingest


def main():
    with carbon_ingest.connect() as client:
        for line in sys.stdin:
            began, cpu = time.perf_counter(), time.process_time()
            rows = list(client.sql(line))
            spent = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
            # Not getrusage, whose figure starts from the parent's.
            peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            print(json.dumps(spent | {"peak": peak, "rows": rows}, default=str), flush=True)


if __name__ == "__main__":
    main()
