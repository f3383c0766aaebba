"""A mirror of the data folder on the loopback interface."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        output.write(source.read(self.server.max_bytes))

    def log_message(self, *_):
        pass


@contextmanager
def mirror(folder, monkeypatch):
    """Setting the server's `max_bytes` cuts its answers short."""
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.max_bytes = None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OL_JAX_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("OL_JAX_OFFLINE", "0")
        try:
            yield server
        finally:
            monkeypatch.setenv("OL_JAX_OFFLINE", "1")
            server.shutdown()
