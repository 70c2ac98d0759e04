"""Access control: token authentication, and rejection of cross-site and oversized requests."""

import secrets
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from ubench_tasks.files.disk import MEGABYTE
from ubench_tasks.targets.loopback import LOOPBACK_HOSTS
from ubench_tasks.web.rendering import accepts_html, render_page

MAX_REQUEST_BYTES = 4 * MEGABYTE
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AuthMiddleware:
    """Middleware that admits same-origin requests with `token`, or all of them if that is None.

    A browser exchanges the token for a session cookie, which is valid until the server stops.
    If `is_loopback`, the request's host name must be a loopback one.
    """

    def __init__(self, token: str | None, is_loopback: bool) -> None:
        """Configure the access control of the web server, and generate its session cookie value.

        Requests need `token`, unless it is None. If `is_loopback`, their Host header must be a
        loopback name.
        """
        self._token = token
        self._is_loopback = is_loopback
        self._session_id = secrets.token_hex(16)

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """Pass `request` to `call_next` if it is safe and authenticated, or else reject it.

        Every response gets the security headers, such as the Content-Security-Policy.
        """
        response = (
            self._reject_unsafe_request(request)
            or self._authenticate_request(request)
            or await call_next(request)
        )
        response.headers.update(_SECURITY_HEADERS)
        return response

    def _reject_unsafe_request(self, request: Request) -> Response | None:
        """Return an error response if `request` is not allowed, or else None.

        It is 403 for a cross-site request, or a non-loopback host name on a loopback server. It is
        413 for a body that is chunked, has an invalid Content-Length or exceeds 4 MB.
        """
        # DNS rebinding: a name that another site points at this machine would be our own origin.
        if self._is_loopback and request.url.hostname not in LOOPBACK_HOSTS:
            message = "call this server as 127.0.0.1 or localhost"
            return JSONResponse({"error": message}, HTTPStatus.FORBIDDEN)
        if _is_cross_site(request):
            message = "another site cannot use this server"
            return JSONResponse({"error": message}, HTTPStatus.FORBIDDEN)
        content_length = request.headers.get("content-length", "0")
        if (
            "transfer-encoding" in request.headers
            or not content_length.isdecimal()
            or int(content_length) > MAX_REQUEST_BYTES
        ):
            message = f"a body needs a Content-Length of at most {MAX_REQUEST_BYTES // MEGABYTE} MB"
            return JSONResponse({"error": message}, HTTPStatus.CONTENT_TOO_LARGE)
        return None

    def _authenticate_request(self, request: Request) -> Response | None:
        """Return None if `request` may proceed, or else a redirect or a 401 response.

        It may proceed with the session cookie, with the token in its Authorization header, for a
        static file, or if the server has no token. The token in its query string yields a redirect
        to "/" that sets the cookie.
        """
        if self._token is None or request.scope["path"].startswith("/static/"):
            return None
        cookie_name = f"ubench-{request.url.port}"  # Browsers share cookies between ports.
        if _matches_secret(request.query_params.get("token", ""), self._token):
            response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            response.set_cookie(cookie_name, self._session_id, httponly=True, samesite="lax")
            return response
        has_session = _matches_secret(request.cookies.get(cookie_name, ""), self._session_id)
        if has_session or _matches_secret(_extract_header_token(request), self._token):
            return None
        if accepts_html(request):
            has_wrong_token = "token" in request.query_params
            return render_page(
                "sign_in.html", "Sign in", HTTPStatus.UNAUTHORIZED, has_wrong_token=has_wrong_token
            )
        return JSONResponse(
            {"error": "give the server's token, as a Basic password or a Bearer token"},
            HTTPStatus.UNAUTHORIZED,
            {"WWW-Authenticate": 'Basic realm="ubench"'},
        )


def _is_cross_site(request: Request) -> bool:
    """Return whether another site has sent `request`, other than by a link to one of our pages."""
    headers = request.headers
    host = headers.get("host")
    if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
        return True
    is_navigation = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    is_same_origin = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return not (is_same_origin or is_navigation)


def _matches_secret(candidate: str, secret: str) -> bool:
    """Return whether `candidate` equals `secret`, in constant time."""
    return secrets.compare_digest(candidate.encode(errors="replace"), secret.encode())


def _extract_header_token(request: Request) -> str:
    """Return the credential in the Authorization header of `request`, or "" if there is none.

    That is the decoded password of valid Basic authentication, and otherwise the text after the
    scheme, such as a Bearer token.
    """
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(credentials).decode().partition(":")[2]
    return credentials
