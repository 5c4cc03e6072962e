"""tests/remote has the tests against a real server. This one is only a dict."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import kvkeep
from comparing import compare
from kvkeep.transformers import generate, prefill, resume
from tiny import answer, make_model, tokens


class Objects(BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hash(body)}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        if "list-type" in self.path:
            self.reply(
                200, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
            )
        elif self.path in self.server.objects:
            self.reply(200, self.server.objects[self.path])
        else:
            self.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")

    def do_HEAD(self):
        self.do_GET()

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200)

    def log_message(self, *_):
        pass


@pytest.fixture
def remote(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Objects) as server:
        server.objects = {}
        Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("KVKEEP_S3_SINGLE_WRITER", "true")  # it knows no conditions
        try:
            yield kvkeep.Remote("s3://bucket", access_key_id="test", secret_access_key="test")
        finally:
            server.shutdown()


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_another_store_resumes_through_the_remote(store, remote, tmp_path, kind):
    model, ids = make_model(kind), tokens(12)
    cache = resume(store, model, ids, "chat", remote=remote)
    assert cache.transfer.outcome == "not_on_remote"
    answer(model, ids, cache)
    remote.push(store, "chat")
    with kvkeep.open(tmp_path / "other", durability="none") as other:
        cache = resume(other, model, ids, "chat", remote=remote)
        assert (cache.reused, cache.transfer.outcome) == (11, "transferred")
        answer(model, ids, cache)
    with kvkeep.open(tmp_path / "third", durability="none") as third:
        assert compare(third, model, ids, "chat", own={"remote": remote}).reused == [11]


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_a_prompt_with_no_session_travels_by_prefix(store, remote, tmp_path, kind):
    model, ids = make_model(kind), tokens(30)
    prefill(store, model, ids[..., :12], remote=remote, push=True)
    with kvkeep.open(tmp_path / "other", durability="none") as other:
        cache = resume(other, model, ids[..., :20], remote=remote)
        assert (cache.reused, cache.transfer.outcome) == (12, "transferred")
        cache.save()
        pushed = remote.push(other, cache.prompt).position
    with kvkeep.open(tmp_path / "third", durability="none") as third:
        assert compare(third, model, ids, own={"remote": remote}).reused == [pushed]
        generate(third, model, ids, remote=remote, push=True, max_new_tokens=2)
    assert resume(store, model, ids, remote=remote).reused == 29
