"""Serve the demo's runbooks as web pages on this machine, as a browser opens no file from a link in Dagster."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

_HOST = "127.0.0.1"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }}
body {{ max-width: 46rem; margin: 2rem auto; padding: 0 1rem }}
code {{ background: #8882; padding: 0.1em 0.3em; border-radius: 4px }}
:target {{ border-left: 4px solid #4f43dd; padding-left: 0.5rem }}
</style>
{body}</html>"""


@contextmanager
def serve_runbooks(folder: Path, preferred_port: int) -> Iterator[str]:
    """Serve a folder's Markdown files until the block ends, and yield their base URL. A port in use is replaced."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            """Answer with the runbook of that name. Nothing else in or outside the folder can be asked for."""
            file = {f"/{file.name}": file for file in folder.glob("*.md")}.get(unquote(urlsplit(self.path).path))
            if file is None:
                self.send_error(HTTPStatus.NOT_FOUND, "There is no such runbook")
                return
            page = render_runbook(file).encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object, **__: object) -> None:
            """Keep requests out of the terminal."""

    try:
        server = ThreadingHTTPServer((_HOST, preferred_port), Handler)
    except (OSError, OverflowError):
        server = ThreadingHTTPServer((_HOST, 0), Handler)
    with server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{_HOST}:{server.server_port}"
        finally:
            server.shutdown()


def render_runbook(file: Path) -> str:
    """Return a Markdown file as a web page, in which a link can lead to any heading, as in `#late-loads`."""
    markdown = MarkdownIt(options_update={"html": False})
    tokens = markdown.parse(file.read_text(encoding="utf-8", errors="replace"))
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", "-".join(re.findall(r"\w+", following.content.lower())))
    return _PAGE.format(
        title=escape(f"Runbook: {file.stem}"), body=markdown.renderer.render(tokens, markdown.options, {})
    )
