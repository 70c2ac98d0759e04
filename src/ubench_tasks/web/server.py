"""Runs the application under Uvicorn, with its token and its listening socket."""

import os
import secrets
import socket
from collections.abc import Mapping, Sequence

import uvicorn

from ubench_tasks.errors import UbenchError
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS
from ubench_tasks.web.app import create_app
from ubench_tasks.web.auth import AuthMiddleware
from ubench_tasks.web.catalog import Catalog


def run_server(
    host: str,
    port: int,
    model_names: Sequence[str],
    keywords: Mapping[str, object],
    *,
    requires_token: bool,
) -> None:
    """Print the server's URL, then serve the project on `host` and `port` until interrupted.

    It offers `model_names`, with the model and judge options in `keywords`. If `requires_token`,
    clients need the token in `UBENCH_TOKEN`, or else a random one that the URL includes. Without a
    token, raise `UbenchError` unless `host` is a loopback address.
    """
    is_loopback = host in LOOPBACK_HOSTS
    if not requires_token and not is_loopback:
        raise UbenchError(f"--no-token requires a loopback --host, got {host}")
    environment_token = os.environ.get("UBENCH_TOKEN")
    token = (environment_token or secrets.token_hex(16)) if requires_token else None
    app = create_app(Catalog(model_names, keywords), AuthMiddleware(token, is_loopback))
    listener = _open_listener(host, port)
    url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
    # A token from the environment may be long-lived, so it stays out of logs.
    query = f"?token={token}" if token and not environment_token else ""
    print(f"Open http://{url_host}:{listener.getsockname()[1]}/{query}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`, or raise `UbenchError`."""
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family)
    except (OSError, OverflowError) as error:
        raise UbenchError(f"cannot listen on {host}:{port} ({error})") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
