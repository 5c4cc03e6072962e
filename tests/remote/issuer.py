"""Stands in, on loopback, for all that hands out keys: STS, a container's agent and an instance."""

import itertools
import json
import threading
import time
from datetime import UTC, datetime
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl

from seaweed import REGION

from proxy import Handler, Reply, Request, error

ROLES = "/latest/meta-data/iam/security-credentials/"


class Desk(Handler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, 0, 0)
        self.server.seen.append(request)
        self.send(self.server.hook(request) or self.server.serve(request))

    do_GET = do_PUT = do_POST = answer  # noqa: N815


class Issuer(ThreadingHTTPServer):
    """The id of a key says who it was given to. `secrets` learns each one."""

    def __init__(self, secrets):
        super().__init__(("127.0.0.1", 0), Desk)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.secrets = secrets
        self.lifetime = 3600
        self.expiries = {}
        self.numbers = itertools.count()
        self.seen = []
        self.hook = lambda _: None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def issue(self, who, token="Token"):
        key = f"{who}.{next(self.numbers)}"
        self.secrets[key] = "hunter2/hunter2"
        self.expiries[key] = time.time() + self.lifetime
        return {
            "AccessKeyId": key,
            "SecretAccessKey": self.secrets[key],
            token: "hunter2+" * 200,
            "Expiration": datetime.fromtimestamp(self.expiries[key], UTC).isoformat(),
        }

    def serve(self, request):
        if request.method == "POST":
            return self.assume(request, dict(parse_qsl(request.body.decode())))
        if request.path == "/container":
            who = f"container.{request.headers['Authorization']}"
        elif request.method == "PUT":
            asked = "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Reply(body=b"ticket") if asked else Reply(400)
        elif request.path == ROLES:
            return Reply(body=b"worker")
        else:
            assert request.path == f"{ROLES}worker"
            who = f"instance.{request.headers['x-aws-ec2-metadata-token']}"
        return Reply(body=json.dumps(self.issue(who) | {"Code": "Success"}).encode())

    def assume(self, request, form):
        proof = form.get("WebIdentityToken") or request.key.rpartition(".")[0]
        ours = request.headers["User-Agent"].startswith("kvkeep")
        if ours and "WebIdentityToken" not in form:
            assert request.objection(self.secrets, (REGION, "sts")) is None
        if proof == "stranger":
            return error(403, "AccessDenied", f"Not for {proof}")
        who = f"{form['RoleArn'].rpartition('/')[2]}{form.get('ExternalId', '')}.by.{proof}"
        fields = "".join(f"<{k}>{v}</{k}>" for k, v in self.issue(who, "SessionToken").items())
        action = form["Action"]
        inside = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        return Reply(body=f"<{action}Response>{inside}</{action}Response>".encode())
