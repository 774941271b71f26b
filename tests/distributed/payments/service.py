"""A payment service on loopback. `/keyed` honours idempotency keys, and `/plain` pays whenever it is asked."""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PaymentService(ThreadingHTTPServer):
    """Its faults strike an order's first request, after the money has moved."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = Counter()  # payments, by order
        self.requests = Counter()
        self.dropped, self.failing = set(), set()  # orders that get no reply, or a 500
        self._held, self._keys, self._lock = {}, set(), threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release()
        self.shutdown()
        self.server_close()

    def hold(self, *orders):
        """Keep back the replies for these orders, until `release`."""
        self._held.update({order: threading.Event() for order in orders})

    def release(self, *orders):
        for order in orders or self._held:
            self._held[order].set()

    def pay(self, order, key):
        """The status to reply with, if any."""
        with self._lock:
            if key is None or key not in self._keys:
                self.ledger[order] += 1
            self._keys.add(key)
            self.requests[order] += 1
            if self.requests[order] > 1:
                return 200
        if order in self._held:
            self._held[order].wait()
        return None if order in self.dropped else 500 if order in self.failing else 200


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["order"]
        key = self.headers["Idempotency-Key"] if self.path.startswith("/keyed") else None
        if status := self.server.pay(order, key):
            with suppress(ConnectionError):  # the payer may be dead by now
                self.send_response(status)
                self.end_headers()
                self.wfile.write(f"Paid {order}.".encode())

    def log_message(self, *args):
        pass
