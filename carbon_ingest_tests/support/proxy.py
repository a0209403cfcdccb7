"""A TCP proxy on loopback that counts bytes, and can delay them or cut connections."""

import socket
import threading
import time
from contextlib import suppress
from queue import Queue


class Proxy:
    def __init__(self, target_port, round_trip=0):
        self.target_port, self.delay = target_port, round_trip / 2
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.received = self.cuts = self.cuts_left = 0
        self.cut_after = None
        """Bytes from the server on one connection."""

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                upstream = socket.create_connection(("127.0.0.1", self.target_port))
                for pair in ((client, upstream, False), (upstream, client, True)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink, from_server):
        total, in_flight = 0, Queue(64 if self.delay else 1)
        threading.Thread(target=self._deliver, args=(source, sink, in_flight), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(1 << 18 if self.delay else 1 << 16):
                if from_server:
                    total += len(data)
                    self.received += len(data)
                    if self.cuts_left and total > self.cut_after:
                        self.cuts, self.cuts_left = self.cuts + 1, self.cuts_left - 1
                        break
                in_flight.put((time.monotonic() + self.delay, data))
        in_flight.put(None)

    def _deliver(self, source, sink, in_flight):
        for due, data in iter(in_flight.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
