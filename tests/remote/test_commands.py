"""What the tool's remote commands print."""

import json
import os
import subprocess
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from bucket import Bucket
from caches import MANIFESTS, OBJECTS, fill, holds, rows
from harness import command_line, counting, ok, refused

NAMES = ["-x", ".", "..", "../up", "a/b", "a//b/", "a b+c", "%2F", "?x=1&y#z", "<&>\"'", "Chat"]
NAMES += ["chat", "line\r\nbreak", "\x1b[31m", "\u202eexe", "é", "e\u0301", "日" * 85, "/" * 255]


def test_any_session_name_works(proxy, here, there, remote):
    for position, name in enumerate(NAMES, 1):
        here.ok("append", "--durability", "none", "--", name, stdin=counting(0, position))
        printed = here.ok("push", "--", name, remote.url)
        printed += there.ok("pull", "--durability", "none", "--", name, remote.url)
        assert all(line.isprintable() for line in printed.split("\n"))
        assert printed.count(f"position {position}\n") == 2
    listed = json.loads(ok("remote-ls", remote.url, "--json"))
    assert [entry["name"] for entry in listed] == sorted(NAMES, key=str.encode)
    assert all(entry["position"] == NAMES.index(entry["name"]) + 1 for entry in listed)
    table = ok("remote-ls", remote.url).split("\n")
    assert len(table) == len(NAMES) + 2
    assert all(line.isprintable() for line in table)
    assert sorted(there.names()) == sorted(NAMES)
    assert json.loads(ok("remote-rm", remote.url, "--json", "--", *NAMES)) == {"removed": NAMES}
    assert ok("remote-ls", remote.url, "--json") == "[]\n"


@pytest.mark.sanitized
def test_any_prefix_is_signed_as_amazon_expects(proxy, client, remote, here, there):
    odd = Bucket(client, f"{remote.prefix}a b+c%2F&d=e?f#g/ü~*'()<>:@,;日本")
    tensors = fill(here, rows(4))
    here.ok("push", "chat", odd.url + "/")
    there.ok("pull", "chat", odd.url)
    assert holds(there, tensors)
    assert [entry["name"] for entry in json.loads(ok("remote-ls", odd.url, "--json"))] == ["chat"]
    assert ok("remote-ls", remote.url, "--json") == "[]\n"
    assert len(odd.sizes(MANIFESTS)) == 1
    ok("remote-rm", odd.url, "chat")
    ok("remote-gc", odd.url, "--grace", "0s")
    assert odd.sizes(MANIFESTS) == {}


def test_transfers_report_what_moved(here, there, remote):
    fill(here, rows(64))
    pushed = here.json("push", "chat", remote.url)
    sizes = remote.sizes(OBJECTS)
    moved = {"bytes_transferred": sum(sizes.values()), "objects_transferred": len(sizes)}
    assert (moved | {"outcome": "transferred", "position": 64}).items() <= pushed.items()
    assert moved.items() <= there.json("pull", "chat", remote.url).items()
    assert here.ok("push", "chat", remote.url) == "chat: up to date, position 64\n"
    assert there.json("pull", "chat", remote.url)["bytes_transferred"] == 0
    longer = fill(there, rows(65))
    assert there.ok("pull", "chat", remote.url) == "chat: ahead of the remote, position 65\n"
    assert holds(there, longer)


def test_follow_takes_a_rewind_only_over_what_was_synced(here, there, remote):
    def rewind_to(position):
        here.ok("trim", "chat", "--rewind-to", position)
        here.ok("append", "chat", stdin=counting(90, 91))
        here.ok("push", "chat", remote.url)

    here.ok("append", "chat", stdin=counting(0, 8))
    here.ok("push", "chat", remote.url)
    there.ok("pull", "chat", remote.url)
    rewind_to(6)
    assert "diverged" in there.refused("pull", "chat", remote.url)
    there.ok("pull", "chat", remote.url, "--follow")
    assert there.json("dump", "chat") == here.json("dump", "chat")
    rewind_to(4)
    there.ok("append", "chat", stdin=counting(7, 8))
    assert "diverged" in there.refused("pull", "chat", remote.url, "--follow")


def test_missing_sessions_are_named(here, remote):
    fill(here, rows(1))
    assert 'did you mean "chat"?' in here.refused("push", "caht", remote.url)
    assert '"chat"' in here.refused("pull", "chat", remote.url)
    here.ok("push", "chat", remote.url)
    assert 'before "other" were removed' in refused("remote-rm", remote.url, "chat", "other")


def test_gc_respects_the_grace_period_and_a_dry_run(proxy, here, there, remote):
    kept = fill(here, rows(8), "kept")
    here.ok("push", "kept", remote.url)
    used = remote.sizes()
    fill(here, rows(8, seed=1))
    here.ok("push", "chat", remote.url)
    ok("remote-rm", remote.url, "chat")
    everything = remote.sizes()

    def two_days_later(request):
        reply = request.forward()
        reply.headers["Date"] = formatdate(time.time() + 2 * 86400, usegmt=True)
        return reply

    assert ok("remote-gc", remote.url).startswith("removed 0 objects")
    proxy.hook = two_days_later
    assert ok("remote-gc", remote.url, "--grace", "3d").startswith("removed 0 objects")
    planned = json.loads(ok("remote-gc", remote.url, "--dry-run", "--json"))
    assert planned["removed_bytes"] == sum(everything.values()) - sum(used.values()) > 0
    assert remote.sizes() == everything
    assert json.loads(ok("remote-gc", remote.url, "--json")) == planned | {"dry_run": False}
    assert remote.sizes() == used
    there.ok("pull", "kept", remote.url)
    assert holds(there, kept, "kept")


def test_examples_in_the_help_work(remote, tmp_path):
    examples = [topic["example"] for topic in json.loads(ok("help", "--json"))]
    script = [examples[0], *(example for example in examples if "s3://" in example)]
    path = f"{Path(command_line()[0]).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-ec", "\n".join(script).replace("s3://caches/team", remote.url)]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert b"chat: pushed" in printed
    assert b"dry run" in printed
