"""What the tests of the proxy's store share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Server, kvkeep

TURN = r"^kvkeep.* (\d+) reused \((\d+) from the store\)"


@dataclass
class Turn:
    said: list[int]  # the prompt and its answer
    reused: int
    restored: int
    chances: list[float]  # of the likeliest first tokens


def turn(server: Server, prompt: list[int], predict: int = 4, **more: object) -> Turn:
    """A greedy answer. Tokens count as reused only if the server says so too."""
    before = len(server.lines(TURN))
    answer = server.complete(prompt, predict, n_probs=3, **more)
    reused, restored = 0, 0
    if server.store:
        reused, restored = map(int, re.findall(TURN, server.lines(TURN, before + 1)[-1])[0])
    assert answer["timings"]["cache_n"] >= reused
    likeliest = answer["completion_probabilities"][0]["top_logprobs"]
    chances = [token["logprob"] for token in likeliest]
    return Turn(prompt + answer["tokens"], reused, restored, chances)


def restart(server: Server) -> None:
    """Saves what is unsaved first."""
    assert server.stop() == 0
    server.start()


def sessions(store: Path) -> list[Any]:
    return [kvkeep("show", store, entry["name"]) for entry in kvkeep("ls", store)]
