"""Who may read and who may write: tokens, and the defences against other sites' pages."""

import hmac
import ipaddress
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from stream_linreg.errors import StreamLinregError
from stream_linreg.service.api.replies import HttpError
from stream_linreg.service.api.settings import (
    PREDICT_TOKEN_VARIABLE,
    WRITE_TOKEN_VARIABLE,
    ServeSettings,
)

Headers = Mapping[bytes, bytes]

# These tell nothing about the data. Probes carry no token, and the pages ask for one.
_PUBLIC = frozenset(
    ("/", "/docs", "/openapi.json", "/healthz", "/livez", "/readyz"),
) | {"/v2/health/live", "/v2/health/ready"}
_PUBLIC_FOLDERS = ("/static/", "/docs-static/")


class Access:
    def __init__(self, settings: ServeSettings, *, loopback: bool) -> None:
        self._predict_token = _read_token(PREDICT_TOKEN_VARIABLE, settings.predict_token_file)
        self._write_token = _read_token(WRITE_TOKEN_VARIABLE, settings.write_token_file)
        self._open_reads = loopback or settings.no_auth
        self._hosts = {name.strip().lower() for name in settings.allowed_hosts.split(",")}
        if self._predict_token is not None and self._predict_token == self._write_token:
            raise StreamLinregError("the predict token and the write token must differ")
        if not (self._open_reads or self._predict_token or self._write_token):
            raise StreamLinregError(
                f"--host {settings.host} can be reached from the network: set "
                f"{PREDICT_TOKEN_VARIABLE} and {WRITE_TOKEN_VARIABLE}, or opt out with --no-auth"
            )

    def check(self, method: str, path: str, headers: Headers, records: bool = False) -> None:
        """With `records`, /predict keeps rows that have an id, and so opens to a writer too."""
        if b"origin" in headers or b"sec-fetch-site" in headers:
            _refuse_other_origins(method, headers)
        if path in _PUBLIC or path.startswith(_PUBLIC_FOLDERS):
            return
        # Any new route that takes a body counts as writing until it is named here.
        reads = path == "/predict" or method in ("GET", "HEAD") or path.startswith("/v2/")
        if not (records and path == "/predict" and _is_given(self._write_token, headers)):
            self._check_side(reads, headers)

    def check_recording(self, headers: Headers, id_field: str) -> None:
        """Whoever has a row recorded chooses what is learned once its label comes."""
        has_tokens = self._predict_token or self._write_token
        if has_tokens and not _is_given(self._write_token, headers):
            raise HttpError(
                403,
                f"rows with the id {id_field!r} are kept to learn from: "
                "send the write token, or leave the id out",
            )

    def _check_side(self, reads: bool, headers: Headers) -> None:
        token = self._predict_token if reads else self._write_token
        if token is not None:
            _require(token, headers, "predict" if reads else "write")
        elif self._open_reads and (reads or self._predict_token is None):
            self._refuse_other_hosts(headers.get(b"host", b""))
        else:
            variable = PREDICT_TOKEN_VARIABLE if reads else WRITE_TOKEN_VARIABLE
            raise HttpError(403, f"this route is closed: start the server with {variable} set")

    def _refuse_other_hosts(self, host: bytes) -> None:
        """A page can point its own domain at this machine, and is then of the same origin."""
        name = _public_domain(host)
        if name is not None and name not in self._hosts and "*" not in self._hosts:
            raise HttpError(
                403, f"this server is not known as {name[:100]!r}: add it to --allowed-hosts"
            )


@lru_cache(maxsize=32)
def _public_domain(host: bytes) -> str | None:
    """The name in a Host header, unless it is of a kind that a stranger cannot register."""
    name = host.decode("latin-1").lower()
    name = name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]
    if "." not in name or name.endswith(".localhost"):
        return None
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name
    return None


def _refuse_other_origins(method: str, headers: Headers) -> None:
    """Browsers say where a request comes from, even for a plain form. Other clients do not."""
    site = headers.get(b"sec-fetch-site")
    if site is None:
        own = headers[b"origin"].partition(b"://")[2] == headers.get(b"host")
    else:
        follows_link = method == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        own = site in (b"same-origin", b"none") or follows_link
    if not own:
        raise HttpError(403, "pages of other origins may not use this server")


def _is_given(token: bytes | None, headers: Headers) -> bool:
    if token is None:
        return False
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token)


def _require(token: bytes, headers: Headers, role: str) -> None:
    if not _is_given(token, headers):
        raise HttpError(401, f"this route needs the {role} token, as 'Authorization: Bearer TOKEN'")


def _read_token(variable: str, file: Path | None) -> bytes | None:
    if file is None:
        token = os.environ.get(variable, "").strip()
    else:
        flag = variable.removeprefix("STREAM_LINREG_").lower().replace("_", "-")
        try:
            token = file.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError):
            token = ""
        if not token:
            # The path is not echoed: the token itself may have been given in its place.
            raise StreamLinregError(f"--{flag}-file must name a text file that holds the token")
    if not (token.isascii() and token.isprintable()):
        raise StreamLinregError("a token must be one line of ASCII: try `openssl rand -hex 32`")
    return token.encode() or None
