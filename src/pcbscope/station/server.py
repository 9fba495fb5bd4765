"""Runs a station until it is stopped."""

import socket
from collections.abc import Callable

import uvicorn

from pcbscope.core.errors import PcbscopeError
from pcbscope.station.service import Station
from pcbscope.station.settings import Settings, parse_ip_address
from pcbscope.station.web.app import create_app

_SHUTDOWN_TIMEOUT_SECONDS = 20  # for queued uploads, after Ctrl-C


def run_server(settings: Settings, on_listening: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_listening` gets the station's URL once it accepts connections."""
    with _create_listener(settings) as listener:
        app = create_app(Station(settings))
        address = parse_ip_address(settings.host)
        host = socket.gethostname() if address and address.is_unspecified else settings.host
        url_host = f"[{host}]" if ":" in host else host
        on_listening(f"http://{url_host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _create_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        raise PcbscopeError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from error
    # Connections inherit this. Without it, Nagle's algorithm delays a response body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
