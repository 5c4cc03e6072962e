"""Times the first token of a llama-server behind `kvkeep serve`, beside that of a bare one."""

import argparse
import bisect
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from served import PATIENCE, Answer, Messages, Served, insist, serve

MIB = 1 << 20
WORDS = ["apple", "river", "stone", "cloud", "green", "seven", "music", "paper", "light", "horse"]
# The allocator gives nothing back, so the anonymous pages at the end are the peak, however brief.
HOARDING = {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x7fffffff"}

RESTART = "After a restart, the same prompt"
NEXT = "After a restart, the next message"
DISK = "After a restart, the store not in the page cache"
AGAIN = "In its slot, the same prompt"
PAUSE = "In its slot, the next message after a pause"
AT_ONCE = "In its slot, the next message at once"
COLD = "Cold"
START = "From the command to /health"


def words(count: int, seed: object) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=count))


def opening(counter: Served, tokens: int, seed: object) -> Messages:
    """The longest conversation of at most so many tokens."""
    notes = words(tokens, seed)

    def messages(length: int) -> Messages:
        question = {"role": "user", "content": "Which word?"}
        return [{"role": "system", "content": notes[:length]}, question]

    lengths = range(1, len(notes))
    return messages(bisect.bisect(lengths, tokens, key=lambda n: counter.count(messages(n))))


def continued(messages: Messages, answer: Answer) -> Messages:
    question = {"role": "user", "content": f"And {words(1, len(messages))}?"}
    return [*messages, {"role": "assistant", "content": answer.text}, question]


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.tool = str(arguments.kvkeep)
        self.tokens: int = arguments.tokens
        self.turns: int = arguments.turns
        self.scratch = scratch
        self.store = scratch / "store"
        room = 2 * self.tokens + 128 * self.turns + 256
        self.server = [str(arguments.server), "--model", str(arguments.model), "--offline"]
        self.server += ["--ctx-size", str(room), *arguments.rest]
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.delays: dict[tuple[str, str], list[float]] = defaultdict(list)

    def note(self, row: str, side: str, answer: Answer) -> None:
        self.seconds[row, side].append(answer.seconds)
        self.delays[row, side].append(answer.seconds - answer.computing)

    def bare(self) -> AbstractContextManager[Served]:
        return serve(self.server, [], self.scratch)

    def proxy(self, variables: Mapping[str, str] | None = None) -> AbstractContextManager[Served]:
        return serve(self.server, [self.tool, "serve", str(self.store)], self.scratch, variables)

    def await_save(self, answer: Answer) -> int:
        """The bytes of the session."""
        deadline = time.monotonic() + PATIENCE / 30
        while True:
            listed = subprocess.check_output([self.tool, "ls", self.store, "--json"])
            for session in json.loads(listed):
                if session["position"] == answer.held:
                    return int(session["bytes"])
            log = (self.scratch / "proxy.log").read_text(errors="replace")
            insist(time.monotonic() < deadline, f"the proxy has not stored an answer:\n{log}")
            time.sleep(0.1)

    def forget_pages(self) -> None:
        with (self.store / "data.mdb").open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def heap(self, tokens: int) -> tuple[int, int, int]:
        """A slot's bytes, and the proxy's peak while it stores that slot, and restores it."""
        shutil.rmtree(self.store, ignore_errors=True)
        with self.proxy(HOARDING) as proxy:
            messages = opening(proxy, tokens, "heap")
            size = self.await_save(proxy.chat(messages))
            storing = proxy.anonymous_bytes()
        with self.proxy(HOARDING) as proxy:
            insist(proxy.chat(messages).computed < tokens / 2, "the proxy restored nothing")
            return size, storing, proxy.anonymous_bytes()

    def round(self, number: int) -> None:
        """The sides take turns, and neither is timed while the proxy still has a slot to store."""
        shutil.rmtree(self.store, ignore_errors=True)
        with self.bare() as bare, self.proxy() as proxy:
            sides = [("bare", bare), ("proxy", proxy)][:: -1 if number % 2 else 1]
            first = opening(bare, self.tokens, number)
            messages = {"bare": first, "proxy": first}
            answers: dict[str, Answer] = {}

            def converse(row: str, turns: int) -> None:
                for side, served in sides:
                    for _ in range(turns):
                        if row in (PAUSE, AT_ONCE):
                            messages[side] = continued(messages[side], answers[side])
                        answer = answers[side] = served.chat(messages[side])
                        self.note(row, side, answer)
                    if served is proxy:
                        self.await_save(answer)
                sides.reverse()

            converse(COLD, 1)
            for row in [AGAIN] * self.turns + [PAUSE] * self.turns:
                converse(row, 1)
            converse(AT_ONCE, self.turns)
        following = continued(messages["proxy"], answers["proxy"])
        for row in [RESTART, NEXT, DISK]:
            if row == DISK:
                self.forget_pages()
            with self.proxy() as proxy:
                answer = proxy.chat(following if row == NEXT else first)
                self.note(row, "proxy", answer)
            # A bare server that has just started is cold, whatever it was asked before.
            self.seconds[row, "bare"].append(self.seconds[COLD, "bare"][-1])
        with self.bare() as bare:
            self.seconds[START, "bare"].append(bare.seconds_to_start)
        self.seconds[START, "proxy"].append(proxy.seconds_to_start)


def spread(seconds: list[float]) -> str:
    low, median, high = (1e3 * f(seconds) for f in (min, statistics.median, max))
    return f"{median:,.1f} ({low:,.1f} to {high:,.1f})"


def judge(row: str, bare: list[float], proxy: list[float]) -> tuple[str, str, bool | None]:
    """The result, its target, and whether it is met. Samples are compared in pairs."""
    pairs = list(zip(bare, proxy, strict=True))
    if row in (RESTART, NEXT, DISK):
        times = statistics.median(b / p for b, p in pairs)
        met = times >= 100 if row == RESTART else None
        return f"{times:.0f} times sooner", "100 times" if row == RESTART else "", met
    loss, base = statistics.median(p - b for b, p in pairs), statistics.median(bare)
    result = f"{loss * 1e3:+,.1f} ms, {loss / base:+.1%}"
    if row == COLD:
        return result, "under 5%", loss < 0.05 * base
    if row in (AGAIN, PAUSE, AT_ONCE):
        return result, "under 2% or 10 ms", loss < max(0.02 * base, 0.010)
    return result, "", None


def verdict(target: str, met: bool | None) -> str:
    return "" if met is None else f"{target}: {'met' if met else 'MISSED'}"


def report(bench: Bench, heaps: dict[int, tuple[int, int, int]]) -> None:
    print(f"{Path(bench.server[2]).name} at {bench.tokens:,} tokens, on {os.cpu_count()} CPUs.")
    print("Milliseconds to the first token: the median, with the lowest and the highest.\n")
    print("| Conversation | Samples | Bare server | With kvkeep | Result | Target |")
    print("|---|---|---|---|---|---|")
    for row in [RESTART, NEXT, DISK, AGAIN, PAUSE, AT_ONCE, COLD, START]:
        bare, proxy = bench.seconds[row, "bare"], bench.seconds[row, "proxy"]
        result, target, met = judge(row, bare, proxy)
        cells = [row, str(len(proxy)), spread(bare), spread(proxy), result, verdict(target, met)]
        print(f"| {' | '.join(cells)} |")
    print("\nThe same, less the server's time on the prompt, which is most of the noise.\n")
    print("| Conversation | Bare server | With kvkeep |")
    print("|---|---|---|")
    for row in [RESTART, NEXT, DISK, AGAIN, PAUSE, AT_ONCE, COLD]:
        bare = bench.delays[row, "bare"] or bench.delays[COLD, "bare"]
        print(f"| {row} | {spread(bare)} | {spread(bench.delays[row, 'proxy'])} |")
    print("\n| Tokens | The slot, MiB | The proxy's peak heap: storing, MiB | Restoring, MiB |")
    print("|---|---|---|---|")
    for tokens, sizes in heaps.items():
        print(f"| {tokens:,} | {' | '.join(f'{size / MIB:.1f}' for size in sizes)} |")
    # The smallest slot does not fill the library's buffers, whose size is fixed.
    _, small, large = heaps.values()
    growth = max(large[1] - small[1], large[2] - small[2]) / (large[0] - small[0])
    # The prompt's text and ids are in the heap, so it cannot be quite level.
    print(f"\nBetween the last two, the heap grows by {growth:.1%} of what the slot does;", end=" ")
    print(verdict("under 2%", growth < 0.02))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvkeep", type=Path, required=True, help="the tool")
    parser.add_argument("--server", type=Path, required=True, help="llama-server")
    parser.add_argument("--model", type=Path, required=True, help="a GGUF file")
    parser.add_argument("--dir", type=Path, required=True, help="for the store")
    parser.add_argument("--tokens", type=int, default=4096, help="in a prompt (default 4096)")
    parser.add_argument("--rounds", type=int, default=3, help="of two cold prompts (default 3)")
    parser.add_argument("--turns", type=int, default=5, help="for a row in a round (default 5)")
    parser.add_argument("rest", nargs="*", metavar="ARGUMENT", help="after --, for llama-server")
    arguments = parser.parse_args()
    if arguments.tokens < 512 or min(arguments.rounds, arguments.turns) < 1:
        parser.error("--tokens must be 512 or more, and --rounds and --turns 1 or more")
    if not arguments.dir.is_dir():
        parser.error(f"--dir {arguments.dir} is not a directory")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bench-serve-", dir=arguments.dir) as scratch:
        bench = Bench(arguments, Path(scratch))
        print("the heap", file=sys.stderr)
        sizes = [bench.tokens // 8, bench.tokens // 2, bench.tokens]
        heaps = {tokens: bench.heap(tokens) for tokens in sizes}
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            bench.round(number)
    report(bench, heaps)


if __name__ == "__main__":
    main()
