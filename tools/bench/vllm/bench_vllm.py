"""Compares `vllm serve` bare, with LMCache and with kvkeep, over kills and restarts."""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import snapshot_download
from vllm_report import AGAIN, DISK, FORGOTTEN, OWN, RESTART, Record, report
from vllm_server import Answer, Kvkeep, LMCache, LMCacheDriven, Messages, Server, insist

CONTENDERS = {"bare": Server, "lmcache": LMCache, "lmcache-driven": LMCacheDriven, "kvkeep": Kvkeep}
PARTS = ["trace", "load", "throughput"]
CHUNK = 256  # LMCache's, and a multiple of vLLM's block
PAUSE = 2  # seconds before a kill
CHATS = 3
ANSWER_TOKENS = 16
BATCH, BATCH_TOKENS = 4, 272
PEOPLE = ["Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana"]
DEEDS = ["bought", "sold", "painted", "repaired", "lost", "found", "borrowed"]
THINGS = ["a boat", "two lamps", "the old clock", "a bicycle", "some books", "a red kite"]
PLACES = ["Lisbon", "Oslo", "Cairo", "Lima", "Kyoto", "Perth"]


def notes(dice: random.Random, sentences: int) -> str:
    words = [PEOPLE, DEEDS, THINGS, PLACES]
    return " ".join("{} {} {} in {}.".format(*map(dice.choice, words)) for _ in range(sentences))


class Bench:
    def __init__(self, arguments: argparse.Namespace, servers: Sequence[Server]) -> None:
        self.arguments = arguments
        self.servers = servers
        self.records = {server.name: Record() for server in servers}
        self.dice = random.Random(0)
        self.first_ids = itertools.count(100)
        self.shifts = itertools.count()
        system = {"role": "system", "content": f"Answer from these notes. {notes(self.dice, 40)}"}
        self.chats: list[Messages] = [[system] for _ in range(CHATS)]
        self.warm_up = self.prompt(CHUNK + 1)
        self.stored = {
            row: [self.prompt(arguments.tokens) for _ in range(count)]
            for row, count in [(RESTART, arguments.prompts), (DISK, (arguments.prompts + 1) // 2)]
        }
        self.texts: dict[tuple[str, int], str] = {}

    def prompt(self, tokens: int) -> list[int]:
        """No two have their first token in common."""
        return [next(self.first_ids), *self.dice.choices(range(100, 20_000), k=tokens - 1)]

    def turns(self) -> Iterator[tuple[Server, Record]]:
        """Each server runs while the others are stopped, since an idle vLLM spins for a time.

        What a server leaves undone in its turn therefore falls into its own next one.
        """
        shift = next(self.shifts) % len(self.servers)
        for server in [*self.servers[shift:], *self.servers[:shift]]:
            for other in self.servers:
                other.signal(signal.SIGCONT if other is server else signal.SIGSTOP)
            server.wake()
            yield server, self.records[server.name]

    def life(self, restarts: int) -> None:
        """From a start to a kill. Each part has a share in each life, to average over processes."""
        for server in self.servers:
            print(f"life {restarts + 1}: starting {server.name}", file=sys.stderr)
            start = time.perf_counter()
            server.start()
            self.records[server.name].starts.append(time.perf_counter() - start)
        for server, _ in self.turns():
            server.complete(self.warm_up, 2)
            server.drain()
        for part in self.arguments.parts:
            print(f"life {restarts + 1}: {part}", file=sys.stderr)
            getattr(self, part)(restarts)
        for server in self.servers:
            server.signal(signal.SIGCONT)
        time.sleep(PAUSE)
        for server in self.servers:
            record = self.records[server.name]
            record.counters += server.counters()
            record.memory = max(record.memory, server.memory())
            server.kill()
            server.sync()
            record.disk = sum(512 * status.st_blocks for status in server.files().values())

    def trace(self, restarts: int) -> None:
        """Every server is sent the bare one's answers, so that all have the same prompts."""
        for turn, messages in itertools.product(range(self.arguments.turns), self.chats):
            question = f"What did {self.dice.choice(PEOPLE)} do, and where?"
            news = notes(self.dice, self.dice.randint(1, 8))
            messages.append({"role": "user", "content": f"{news} {question}"})
            for server, record in self.turns():
                answer = server.chat(messages, ANSWER_TOKENS)
                record.trace.append(answer)
                if restarts and not turn:
                    record.resumed.append(answer)
                server.drain()
            messages.append({"role": "assistant", "content": self.records["bare"].trace[-1].text})

    def hit(self, server: Server, ids: list[int]) -> Answer:
        answer = server.complete(ids, 3)
        wanted = len(ids) - 1
        insist(answer.reused == wanted, f"{server.name} reused {answer.reused} of {wanted} tokens")
        same = answer.text == self.texts[server.name, ids[0]]
        self.records[server.name].wrong_loads += not same
        return answer

    def load(self, restarts: int) -> None:
        """The bare server has one prompt in its own prefix cache, and gives the time of no load."""
        own = self.stored[RESTART][0]
        for server, _ in self.turns():
            everything = [] if restarts else list(itertools.chain(*self.stored.values()))
            for ids in [own] if server.name == "bare" else everything:
                self.texts[server.name, ids[0]] = server.complete(ids, 3).text
                server.drain()
            server.sync()
        for row in [RESTART, AGAIN, DISK] if restarts else [FORGOTTEN]:
            for ids in self.stored[DISK if row == DISK else RESTART]:
                for server, record in self.turns():
                    if server.name == "bare":
                        record.loads[row].append(self.hit(server, own).seconds)
                        continue
                    server.forget()
                    if row == DISK:
                        server.sync(evict=True)
                    record.loads[row].append(self.hit(server, ids).seconds)
                    if row == RESTART:
                        record.loads[OWN].append(self.hit(server, ids).seconds)
                    server.drain()
            if row == RESTART:
                self.records["bare"].loads[OWN] = self.records["bare"].loads[RESTART]
        for server in self.servers:
            server.fill_page_cache()

    def throughput(self, _restarts: int) -> None:
        for server, record in self.turns():
            record.skipped -= server.counters()["saves skipped"]
        with ThreadPoolExecutor(BATCH) as clients:
            for _ in range(self.arguments.rounds):
                prompts = [self.prompt(BATCH_TOKENS) for _ in range(BATCH)]
                for server, record in self.turns():
                    start = time.perf_counter()
                    answers = list(clients.map(server.complete, prompts, [ANSWER_TOKENS] * BATCH))
                    record.batches.append(time.perf_counter() - start)
                    record.drains.append(server.drain())
                    record.batch_tokens += BATCH * (BATCH_TOKENS + ANSWER_TOKENS)
                    insist(not any(a.reused for a in answers), f"{server.name} had a hit")
                    server.sync()
        for server, record in self.turns():
            record.skipped += server.counters()["saves skipped"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kvkeep", type=Path, required=True, help="the folder that holds the package")
    add("--lmcache", type=Path, required=True, help="the folder that holds LMCache")
    add("--dir", type=Path, required=True, help="for the stores")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    caches = list(CONTENDERS)[1:]
    add("--contenders", nargs="+", choices=caches, default=["lmcache", "kvkeep"], help="and bare")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--restarts", type=int, default=2, help="of each server (default 2)")
    add("--turns", type=int, default=2, help="of each chat between restarts (default 2)")
    add("--tokens", type=int, default=1793, help="in a prompt to load (default 1793)")
    add("--prompts", type=int, default=4, help="to load (default 4)")
    add("--rounds", type=int, default=5, help="of throughput between restarts (default 5)")
    add("rest", nargs="*", metavar="ARGUMENT", help="after --, for `vllm serve`")
    arguments = parser.parse_args()
    if min(arguments.restarts, arguments.turns, arguments.prompts, arguments.rounds) < 1:
        parser.error("--restarts, --turns, --prompts and --rounds must be 1 or more")
    if arguments.tokens < CHUNK or arguments.tokens % CHUNK != 1:
        parser.error(f"--tokens must be one more than a multiple of {CHUNK}, LMCache's chunk")
    if not arguments.dir.is_dir():
        parser.error(f"--dir {arguments.dir} is not a directory")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for number in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, signal.default_int_handler)
    model = arguments.model
    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["*config.json", "tok*", "*.safetensors"])
    room = max(arguments.tokens + 255, 512 + 128 * arguments.turns * (arguments.restarts + 1))
    command = [str(Path(sys.executable).with_name("vllm")), "serve", model, "--dtype", "float32"]
    command += ["--max-model-len", str(room), "--kv-cache-memory-bytes", "400M", "--enforce-eager"]
    command += ["--enable-prompt-tokens-details", *arguments.rest]
    with (
        tempfile.TemporaryDirectory(prefix="bench-vllm-", dir=arguments.dir.resolve()) as scratch,
        tempfile.TemporaryDirectory() as sockets,  # their paths must be short
    ):
        os.environ["TMPDIR"] = sockets
        servers = []
        for name in dict.fromkeys(["bare", *arguments.contenders]):
            package = arguments.lmcache if name.startswith("lmcache") else arguments.kvkeep
            servers.append(CONTENDERS[name](name, command, Path(scratch), package.resolve()))
        bench = Bench(arguments, servers)
        try:
            for restarts in range(arguments.restarts + 1):
                bench.life(restarts)
        finally:
            for server in servers:
                server.kill()
    print(report(bench.records, Path(arguments.model).name, arguments.tokens))


if __name__ == "__main__":
    main()
