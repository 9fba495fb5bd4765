"""Authentication, origin checks and request limits. All run before a request's body is read."""

import asyncio
import hmac
import re
import socket
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pcbscope.station.metrics import Metrics
from pcbscope.station.settings import Settings, is_loopback, parse_ip_address

SESSION_COOKIE = "pcbscope_session"
MAX_BODY_BYTES = 2**16  # for a body without files
READ_TIMEOUT_SECONDS = 30  # in the middle of a body; a dead sender must not keep its slot in the queue
_PUBLIC_PATHS = ("/login", "/logout", "/static/station.css", "/static/icon.svg")
_UPLOAD_ROUTE = re.compile(r"POST /api/(inspections|diagnoses)|PUT /api/products/.*/(model|reference)")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def compute_session_value(token: str) -> str:
    """Compute the cookie value that a browser stores instead of `token`."""
    return hmac.new(token.encode(), b"session", "sha256").hexdigest()


def is_matching_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


def create_error_response(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": message}, status, headers)


class SecurityMiddleware:
    """Checks the host name, origin and token of each request, and adds security headers to each response."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics):
        self._app = app
        self._token = settings.token
        self._metrics = metrics
        self._host_names = {name.lower() for name in (settings.host, socket.gethostname(), *settings.host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if message["status"] >= HTTPStatus.BAD_REQUEST:
                    self._metrics.refused_requests.labels(message["status"]).inc()
            await send(message)

        refusal = self._check_request(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        """Return the response that refuses `request`, or None if it is allowed."""
        path = request.scope["path"]
        if not self._is_allowed_host(request.headers.get("host", "")):
            return create_error_response(400, "the station does not answer to this host name; see --allow-host")
        if _is_cross_site(request):
            return create_error_response(403, "requests from another site's pages are refused")
        if self._token is None or path in _PUBLIC_PATHS or _is_authenticated(request, self._token):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return RedirectResponse(f"/login?{urlencode({'then': path})}", 303)
        message = "sign in, or send the token as Authorization: Bearer TOKEN"
        return create_error_response(401, message, {"WWW-Authenticate": "Bearer"})

    def _is_allowed_host(self, header: str) -> bool:
        """Prevents DNS rebinding, with which another site would count as the same origin."""
        try:
            host = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if is_loopback(host):
            return True
        return self._token is not None and (host in self._host_names or parse_ip_address(host) is not None)


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if (origin := headers.get("origin")) is not None and origin.partition("://")[2].lower() != headers["host"].lower():
        return True
    is_navigation = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation


def _is_authenticated(request: Request, token: str) -> bool:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    has_token = scheme.lower() == "bearer" and is_matching_secret(credentials.strip(), token)
    return has_token or is_matching_secret(request.cookies.get(SESSION_COOKIE, ""), compute_session_value(token))


class RequestLimitMiddleware:
    """Limits the size of each body, and the number of uploads in progress."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics):
        self._app = app
        self._settings = settings
        self._upload_count = 0
        metrics.queue_length.set_function(lambda: self._upload_count)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_upload = bool(_UPLOAD_ROUTE.fullmatch(f"{scope['method']} {scope['path']}"))
        if is_upload:
            max_bytes = self._settings.max_upload_mb * 2**20
            size_error = f"the upload is over the limit of {self._settings.max_upload_mb} MB; see --max-upload-mb"
        else:
            max_bytes = MAX_BODY_BYTES
            size_error = f"the request is larger than the limit of {MAX_BODY_BYTES // 1024} KB"
        if int(Request(scope).headers.get("content-length", "0")) > max_bytes:
            return await create_error_response(413, size_error)(scope, receive, send)
        if is_upload and self._upload_count >= self._settings.max_queue_length:
            message = f"the queue is full, with {self._upload_count} uploads; send this one again in a moment"
            return await create_error_response(429, message, {"Retry-After": "1"})(scope, receive, send)
        self._upload_count += is_upload
        try:
            return await self._app(scope, _wrap_receive(receive, max_bytes, size_error), send)
        finally:
            self._upload_count -= is_upload


def _wrap_receive(receive: Receive, max_bytes: int, size_error: str) -> Receive:
    """Enforce `max_bytes` and the read timeout while a body arrives. A chunked body does not state its length."""
    received_bytes = 0
    has_more_body = True

    async def receive_with_limits() -> Message:
        nonlocal received_bytes, has_more_body
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS if has_more_body else None):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"nothing arrived for {READ_TIMEOUT_SECONDS} seconds") from None
        received_bytes += len(message.get("body", b""))
        has_more_body = message.get("more_body", False)
        if received_bytes > max_bytes:
            raise HTTPException(413, size_error)
        return message

    return receive_with_limits
