import socket

import pytest


@pytest.fixture(autouse=True)
def _block_internet_access(monkeypatch):
    """Route non-loopback requests to a local proxy port that refuses connections."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
