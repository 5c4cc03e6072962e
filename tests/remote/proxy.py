"""A loopback proxy in front of the server. It makes faults, and is as strict as Amazon."""

import hashlib
import http.client
import re
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from seaweed import ACCESS_KEY, REGION, SECRET_KEY

from harness import PATIENCE

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(.+?)/\d{8}/(.+?)/(\w+)/aws4_request, "
    r"SignedHeaders=(.+), Signature=(\w+)"
)


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut: int | None = None  # hang up after this many bytes of the body
    stall: bool = False  # go silent instead of hanging up


HANG_UP = Reply(status=0)
SILENCE = Reply(status=0, stall=True)


def error(status, code, message="", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode(), headers)


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    client_port: int
    upstream_port: int

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def key(self):
        """The id of the key that signed it."""
        return AUTHORIZATION.fullmatch(self.headers["Authorization"])[1]

    @property
    def probes(self):
        """It tests the server's conditional writes."""
        return self.path.endswith(("/conditions", "/conditions-absent"))

    @property
    def publishes(self):
        return self.method == "PUT" and any(
            name in self.headers for name in ("If-Match", "If-None-Match")
        )

    def forward(self):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        link = http.client.HTTPConnection("127.0.0.1", self.upstream_port, timeout=PATIENCE)
        try:
            with closing(link):
                link.connect()
                with suppress(OSError):  # a refusal can come before the body is read
                    link.request(self.method, self.target, self.body, headers)
                response = link.getresponse()
                return Reply(response.status, response.read(), dict(response.getheaders()))
        except (OSError, http.client.HTTPException):
            return HANG_UP

    def forward_changed(self, changes=(), target=None):
        """Signed anew with the server's own keys. A header that is changed to None is left out."""
        own = ("authorization", "host", "x-amz-", "expect")
        headers = {name.lower(): value for name, value in self.headers.items()} | dict(changes)
        kept = {k: v for k, v in headers.items() if v is not None and not k.startswith(own)}
        target = target or self.target
        url = f"http://127.0.0.1:{self.upstream_port}{target}"
        again = AWSRequest(self.method, url, kept, self.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(again)
        return replace(self, target=target, headers=again.headers).forward()

    def objection(self, secrets, scope):
        """Why Amazon would refuse it. botocore signs the decoded path and query anew."""
        key, region, service, names, signature = AUTHORIZATION.fullmatch(
            self.headers["Authorization"]
        ).groups()
        signed = names.split(";")
        needed = {name.lower() for name in self.headers if name.lower().startswith("x-amz-")}
        if not needed | {"host"} <= set(signed):
            return "a header is not signed"
        if self.headers["x-amz-content-sha256"] != hashlib.sha256(self.body).hexdigest():
            return "the body's digest is wrong"
        if self.method == "PUT" and "Content-Length" not in self.headers:
            return "a PUT has no length"
        again = AWSRequest(
            self.method,
            f"http://{self.headers['Host']}{quote(self.path)}",
            {name: self.headers[name] for name in signed},
            params=self.query,
        )
        again.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = S3SigV4Auth(Credentials(key, secrets.get(key, "")), service, region)
        text = signer.string_to_sign(again, signer.canonical_request(again))
        if ((region, service), signature) != (scope, signer.signature(text, again)):
            return "the signature is wrong"
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client was killed, or gave up
            super().handle()

    def log_message(self, *_):
        pass

    def answer(self):
        proxy = self.server
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        ports = self.client_address[1], proxy.upstream_port
        request = Request(self.command, self.path, self.headers, body, *ports)
        if objection := request.objection(proxy.secrets, proxy.scope):
            proxy.problems.append(f"{self.requestline}: {objection}")
        if request.probes and not proxy.shows_probes:
            self.send(request.forward_changed())
            return
        proxy.seen.append(request)
        self.send(proxy.hook(request) or request.forward())

    def send(self, reply):
        if reply.status:
            self.send_response_only(reply.status)
            headers = {"Date": self.date_time_string()} | reply.headers
            headers.pop("Transfer-Encoding", None)
            if self.command != "HEAD" or "Content-Length" not in headers:
                headers["Content-Length"] = len(reply.body)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body[: reply.cut])
        if reply.stall:
            self.server.closing.wait(PATIENCE)
        self.close_connection = not reply.status or reply.cut is not None

    do_GET = do_HEAD = do_PUT = do_DELETE = answer  # noqa: N815


class Proxy(ThreadingHTTPServer):
    """`hook` gets each Request, and returns a Reply, or None to pass it on."""

    request_queue_size = 128
    shows_probes = False  # to the hook, and in `seen`
    scope = (REGION, "s3")

    def __init__(self, upstream_port, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.upstream_port = upstream_port
        self.secrets = {ACCESS_KEY: SECRET_KEY}
        self.problems = []
        self.closing = threading.Event()
        self.mend()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def mend(self):
        self.hook = lambda _: None
        self.seen = []

    def handle_error(self, request, client_address):
        self.problems.append("the proxy or its hook raised an exception")
        super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert self.problems == []


def once_each(fault, wanted=lambda _: True):
    """A hook that applies `fault` to the first try of every wanted request."""
    tried = set()

    def hook(request):
        if not wanted(request) or (request.method, request.target) in tried:
            return None
        tried.add((request.method, request.target))
        return fault(request)

    return hook
