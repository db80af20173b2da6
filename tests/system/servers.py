"""Servers that listen on a Unix socket in the test's folder, and requests to them."""

import os
import shutil
import socket

from harness import FIXTURES, TIMEOUT, wait_until


def wait_for_listener(path):
    """The socket's file is no sign of this: it appears at bind(), and connections are refused until listen()."""

    def accepts():
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIMEOUT)
            return client.connect_ex(path) == 0

    wait_until(accepts, f"a server on {path}")


def http_get(page):
    """The whole answer of the server on web.sock."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(TIMEOUT)
        client.connect("web.sock")
        client.sendall(f"GET {page} HTTP/1.0\r\n\r\n".encode())
        with client.makefile("rb") as answer:
            return answer.read()


def start_nginx(start):
    """Starts nginx on web.sock by way of the `start` fixture, and gives its master process."""
    shutil.copy(FIXTURES / "culprits/nginx.conf", ".")
    server = start("/usr/sbin/nginx", "-e", "stderr", "-p", os.getcwd(), "-c", "nginx.conf")
    return server.wait_for_error_text("start worker process ")


def start_redis(start):
    """The same for redis, on redis.sock."""
    server = start("redis-server", "--port", 0, "--unixsocket", "redis.sock", "--save", "")
    wait_for_listener("redis.sock")
    return server
