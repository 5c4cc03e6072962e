"""Replays a trace of requests under budgets, and compares kvkeep's reuse with an LRU cache's.

A trace has a JSON object for each request, on a line of its own, and may be compressed with xz:

    {"timestamp": 0, "input_length": 1100, "hash_ids": [7, 8, 9]}
    {"timestamp": 0, "input_length": 600, "hash_runs": [[1, 9]], "session": 1}

The first form names blocks of 512 tokens. The second gives [first, count] runs of blocks of 64,
within a conversation that has a clock of its own. A last block that is not full is left out.
"""

import argparse
import json
import lzma
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import kvkeep

Request = list[int]  # each number stands for a block and all the blocks before it

BLOCK_TOKENS = 512
STORED_TOKENS = 8  # for each block, so that a whole trace fits a small disk
HEAD_SIZE = 64
LAYOUT = kvkeep.Layout.uniform(layers=1, dtype="f32", heads=1, head_size=HEAD_SIZE)
BLOCK_BYTES = STORED_TOKENS * 2 * HEAD_SIZE * 4


def read_lines(path: Path) -> Iterator[tuple[int, float, list[int]]]:
    """The conversation, the time in milliseconds and the whole blocks of each request."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                entry = json.loads(line)
                if "hash_runs" in entry:
                    runs = (range(first, first + count) for first, count in entry["hash_runs"])
                    blocks = [block for run in runs for block in run][7::8]
                else:
                    blocks = entry["hash_ids"]
                whole = int(entry["input_length"]) // BLOCK_TOKENS
                yield int(entry.get("session", 0)), float(entry["timestamp"]), blocks[:whole]
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"line {number} is no request: {error!r}") from error


def read_trace(path: Path, conversations: int, apart: float) -> list[Request]:
    prefixes: dict[tuple[int, int, int], int] = {}
    timed = []
    for conversation, time, blocks in read_lines(path):
        request = [-1]
        for block in blocks if conversation <= conversations else ():
            request.append(prefixes.setdefault((conversation, request[-1], block), len(prefixes)))
        timed.append((time + conversation * apart * 1000, request[1:]))
    return [request for _, request in sorted(timed, key=lambda pair: pair[0]) if request]


def reuse_of_lru(requests: list[Request], room: int) -> int:
    """A cache of blocks that evicts the ends of prompts first, and has no overhead."""
    order: OrderedDict[int, None] = OrderedDict()
    reused = 0
    for request in requests:
        reused += sum(block in order for block in request)
        for block in request[::-1]:
            order.pop(block, None)
            order[block] = None
        for _ in range(len(order) - room):
            order.popitem(last=False)
    return reused


def reuse_of_kvkeep(requests: list[Request], room: int, path: Path) -> tuple[float, float]:
    """Also the most that the store took of its disk, as a share of the budget."""
    reused = largest = 0
    with kvkeep.open(path, durability="none") as store:
        store.set_budget(room * BLOCK_BYTES)
        for request in requests:
            ids = np.add.outer(np.array(request) * STORED_TOKENS, range(STORED_TOKENS)).ravel()
            rows = np.broadcast_to(ids[:, None], (2, 1, len(ids), HEAD_SIZE)).astype(np.float32)
            # A resume leaves the last token to the engine.
            with store.resume(kvkeep.Prompt(np.append(ids, 0), "trace", LAYOUT)) as reuse:
                base, tokens = reuse.base, reuse.tokens
                found = np.empty_like(rows[:, :, :tokens])
                if reuse.session is not None:
                    reuse.session.read_into(list(found))
            if not np.array_equal(found, rows[:, :, :tokens]):
                raise SystemExit("the store gave rows that were not saved")
            if tokens < len(ids):
                store.save(kvkeep.Prompt(ids, "trace", LAYOUT), base, list(rows[:, :, tokens:]))
            reused += tokens
            largest = max(largest, sum(file.stat().st_blocks * 512 for file in path.iterdir()))
    return reused / STORED_TOKENS, largest / (room * BLOCK_BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trace", type=Path)
    parser.add_argument("--dir", type=Path, help="where to put the store")
    parser.add_argument(
        "--budgets", type=float, nargs="+", default=[2, 10, 30], help="percent of all blocks"
    )
    parser.add_argument("--conversations", type=int, default=120, help="take only the first")
    parser.add_argument("--apart", type=float, default=120, help="seconds between their starts")
    given = parser.parse_args()
    try:
        requests = read_trace(given.trace, given.conversations, given.apart)
    except (OSError, ValueError, lzma.LZMAError) as error:
        sys.exit(f"{given.trace}: {error}")
    distinct = len({block for request in requests for block in request})
    ideal = sum(map(len, requests)) - distinct
    if ideal == 0:
        sys.exit(f"{given.trace}: no block comes twice, so nothing could be reused")
    print(f"{len(requests)} requests; reuse is a share of an unlimited cache's")
    print("budget  kvkeep     LRU  most disk / budget")
    for percent in given.budgets:
        room = max(int(distinct * percent / 100), 1)
        with tempfile.TemporaryDirectory(dir=given.dir) as folder:
            reused, disk = reuse_of_kvkeep(requests, room, Path(folder))
        lru = reuse_of_lru(requests, room)
        print(f"{percent:5g}% {reused / ideal:7.1%} {lru / ideal:7.1%} {disk:7.2f}", flush=True)


if __name__ == "__main__":
    main()
