"""The page's HTTP server, which only its own user on this machine can reach."""

import asyncio
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import Any

from pydantic import BaseModel

from segrow.labelling.actions import Action
from segrow.labelling.session import Session, View
from segrow.labelling.turns import StoppedError
from segrow.utils.errors import SegrowError, needing
from segrow.utils.progress import log

with needing("label"):
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.exceptions import RequestValidationError
    from fastapi.responses import JSONResponse, PlainTextResponse
    from fastapi.staticfiles import StaticFiles

LOOPBACK, USUAL_PORT = "127.0.0.1", 8765
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
"""On any port, since ssh may forward from another."""
LARGEST_REQUEST = 2**19
LONGEST_POLL = 1
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Naming(BaseModel):
    name: str
    label: int | None = None


class Acting(BaseModel):
    action: Action


def listening(port: int | None) -> socket.socket:
    """Without a port: the usual one, or any free one."""
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return listening(0)
        raise SegrowError(f"Port {port} cannot be used: {error}. Choose another --port.") from None


@contextmanager
def serving(session: Session, listener: socket.socket) -> Iterator[tuple[str, Thread]]:
    """Serve on a thread within the block. Gives the page's address, with a new token."""
    token = secrets.token_urlsafe(18)
    # Otherwise a reply's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = _guarded(_routes(session), token)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/", thread
    finally:
        server.should_exit = True
        session.assistant.stop()
        thread.join()


def _guarded(inner: FastAPI, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.mount(f"/{token}", inner)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Any:
        response = _refusal(request, token) or await proceed(request)
        response.headers.update(HEADERS)
        return response

    return app


def _refusal(request: Request, token: str) -> Response | None:
    headers, given = request.headers, request.scope["path"].removeprefix("/").partition("/")[0]
    host = headers.get("host", "")
    if not OWN_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
        return PlainTextResponse("The page is served only to itself, on localhost.", 403)
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return PlainTextResponse("Open the address that `segrow label` printed last.", 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > LARGEST_REQUEST:
        return PlainTextResponse(
            f"A request states its size: {LARGEST_REQUEST} bytes at most.", 413
        )
    return None


def _routes(session: Session) -> FastAPI:
    app = FastAPI(openapi_url=None)
    actor = ThreadPoolExecutor(1)  # PyTorch is slow at first on each new thread.

    @app.exception_handler(SegrowError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    @app.exception_handler(RequestValidationError)
    def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        return PlainTextResponse(f"The request is malformed: {error.errors()[0]['msg']}.", 422)

    @app.get("/overview")
    def overview(after: int = -1) -> Response:
        return JSONResponse(session.overview(after, LONGEST_POLL))

    @app.get("/photos")
    def find(name: str) -> list[View]:
        return session.find(name)

    @app.post("/next")
    def open_next(after: str | None = None) -> Response:
        return JSONResponse(session.open_next(after))

    @app.post("/photos/{key}/open")
    def open_photo(key: str) -> Response:
        return JSONResponse(session.open(key))

    @app.get("/photos/{key}")
    def view(key: str) -> Response:
        return JSONResponse(session.view(key))

    @app.post("/photos/{key}")
    async def act(key: str, body: Acting) -> Response:
        return JSONResponse(await asyncio.wrap_future(actor.submit(session.act, key, body.action)))

    @app.get("/photos/{key}/picture")
    def picture(key: str) -> Response:
        return Response(session.picture(key), media_type="image/jpeg")

    @app.get("/photos/{key}/old")
    def old_classes(key: str) -> Response:
        return JSONResponse(session.old_classes(key))

    @app.post("/classes")
    def name_class(body: Naming) -> int:
        return session.name_class(body.name, body.label)

    @app.post("/save")
    def save() -> None:
        try:
            log.info("Saved %s.", session.save())
        except StoppedError:
            raise SegrowError("The server was stopped before the model was saved.") from None

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
