"""What the tests of routes, slots, keys and the router have in common."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from harness import Server, tokens

TURN = r"slot (\d+): (\d+) tokens?, (\d+) reused \((\d+) from the store\), (\d+) computed"
ROUNDING = 5e-4


@dataclass
class Turn:
    slot: int
    prompt: int
    reused: int
    restored: int
    computed: int
    why: str


def turns(server: Server) -> list[Turn]:
    """A request's line is written before its client has the whole answer."""
    found = re.findall(f"{TURN}(.*)", server.log())
    return [Turn(int(a), int(b), int(c), int(d), int(e), why) for a, b, c, d, e, why in found]


def last(server: Server) -> Turn:
    return turns(server)[-1]


def chances(answer: Any) -> list[float]:
    return [token["logprob"] for token in answer["completion_probabilities"]]


def assert_same(got: Any, expected: Any) -> None:
    """Of two answers with n_probs. The text alone often survives a wrong cache."""
    assert got["tokens"] == expected["tokens"]
    assert chances(got) == pytest.approx(chances(expected), abs=ROUNDING)


def assert_as_computed(server: Server, prompt: list[int], **more: Any) -> Turn:
    """The answer must be the one that the server gives with no cache."""
    got = server.complete(prompt, n_probs=1, **more)
    turn = last(server)
    assert_same(got, server.complete(prompt, n_probs=1, cache_prompt=False, **more))
    return turn


def empty_slots(server: Server) -> None:
    """The next request can then get its tokens only from the store."""
    for slot in server.request("GET", "/slots").json():
        server.post(f"/slots/{slot['id']}?action=erase")


def faults(server: Server) -> float:
    return server.metrics()["kvkeep_faults_total"]


@contextmanager
def endless(server: Server, seed: int, **more: Any) -> Iterator[None]:
    """Keeps a slot at work. Without --context-shift that lasts until the context is full."""
    body = {"prompt": tokens(40, seed), "n_predict": 10**9, "ignore_eos": True, "stream": True}
    link = server.send("POST", "/completion", body | more)
    with closing(link), closing(link.getresponse()) as response:
        assert response.readline().startswith(b"data: ")
        yield
