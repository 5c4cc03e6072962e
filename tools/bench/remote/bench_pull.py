"""Times `kvkeep pull` against curl's parallel downloads of the same objects."""

import argparse
import hashlib
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from delay import Delay
from seaweed import ACCESS_KEY, BUCKET, REGION, SECRET_KEY, Seaweed, connect, settings

MIB = 1 << 20
LAYERS, HEADS, HEAD_SIZE = 32, 8, 128  # Llama 3 8B: 128 KiB a token in f16
URL = f"s3://{BUCKET}/bench"
TARGET = 0.8
DISCARDED, WRITTEN, SYNCED = "curl, discarded", "curl to files", "curl to files, synced"
UNSYNCED, DURABLE = "pull --durability none", "pull"
DELAY = 0.1  # seconds to the first byte
RELAYED, DELAYED = ", relayed", ", at 100 ms"
RATIOS = [(DURABLE, SYNCED), (UNSYNCED, WRITTEN), (DURABLE, DISCARDED), (UNSYNCED, DISCARDED)]
RATIOS += [(pull + DELAYED, pull + way) for pull in (DURABLE, UNSYNCED) for way in (RELAYED, "")]


@dataclass
class Rival:
    name: str
    done: str
    command: list[str]
    check: Callable[[bytes], None]
    finish: Callable[[], None] = lambda: None
    endpoint: str | None = None
    seconds: list[float] = field(default_factory=list)
    peak_kib: dict[str, int] = field(default_factory=dict)


def insist(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"bench_pull: {complaint}")


def write_cache(path: Path, mib: int) -> dict[str, str]:
    """Writes random rows as safetensors, and returns each tensor's digest."""
    names = [f"layers.{n}.{kind}" for n in range(LAYERS) for kind in ("keys", "values")]
    size = mib * MIB // len(names)
    shape = [HEADS, size // (HEADS * HEAD_SIZE * 2), HEAD_SIZE]
    entries = {
        name: {"dtype": "F16", "shape": shape, "data_offsets": [i * size, (i + 1) * size]}
        for i, name in enumerate(names)
    }
    header = json.dumps(entries).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            file.write(random.Random(name).randbytes(size))
    return tensor_digests(path)


def tensor_digests(path: Path) -> dict[str, str]:
    digests = {}
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        for name, entry in json.loads(file.read(length)).items():
            if name.startswith("layers."):
                begin, end = entry["data_offsets"]
                file.seek(8 + length + begin)
                digests[name] = hashlib.sha256(file.read(end - begin)).hexdigest()
    return digests


def list_objects(endpoint: str) -> dict[str, int]:
    client = connect(endpoint)
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix="bench/objects/")
    return {entry["Key"]: entry["Size"] for page in pages for entry in page["Contents"]}


def watch_memory(process: subprocess.Popen[bytes], peak_kib: dict[str, int]) -> None:
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            name, _, value = line.partition(":")
            if name in ("RssAnon", "VmHWM"):
                peak_kib[name] = max(peak_kib.get(name, 0), int(value.split()[0]))
        time.sleep(0.002)


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path, endpoint: str) -> None:
        self.tool = str(arguments.kvkeep)
        self.connections = str(arguments.connections)
        self.scratch = scratch
        self.into = scratch / "into"
        self.endpoint = endpoint
        self.environment = {"PATH": os.environ["PATH"]} | settings(endpoint)
        source = scratch / "source.safetensors"
        self.digests = write_cache(source, arguments.mib)
        self.kvkeep("import", self.into, "chat", source, "--durability", "none")
        source.unlink()
        self.kvkeep("push", self.into, "chat", URL)
        shutil.rmtree(self.into)
        self.objects = list_objects(endpoint)
        self.bytes = sum(self.objects.values())

    def kvkeep(self, *words: str | Path) -> None:
        command = [self.tool, *words]
        subprocess.run(command, env=self.environment, stdout=subprocess.DEVNULL, check=True)

    def curl(self, keep: bool, endpoint: str) -> list[str]:
        lines = [
            f'user = "{ACCESS_KEY}:{SECRET_KEY}"',
            f'aws-sigv4 = "aws:amz:{REGION}:s3"',
            f'header = "x-amz-content-sha256: {hashlib.sha256().hexdigest()}"',
            r'write-out = "%{size_download}\n"',
        ]
        for key in self.objects:
            output = self.into / Path(key).name if keep else Path(os.devnull)
            lines.append(f'url = "{endpoint}/{BUCKET}/{key}"')
            lines.append(f"output = {json.dumps(str(output), ensure_ascii=False)}")
        config = self.scratch / f"curl-{keep}-{endpoint == self.endpoint}"
        config.write_text("\n".join(lines))
        flags = ["--parallel", "--parallel-immediate", "--parallel-max", self.connections]
        return ["curl", "--disable", "--fail", "--no-progress-meter", *flags, "-K", str(config)]

    def pull(self, durability: str) -> list[str]:
        flags = ["--json", "--durability", durability, "--connections", self.connections]
        return [self.tool, "pull", str(self.into), "chat", URL, *flags]

    def sync_files(self) -> None:
        subprocess.run(["sync", "--file-system", self.into], check=True)

    def check_count(self, printed: bytes) -> None:
        insist(sum(map(int, printed.split())) == self.bytes, "curl did not get every byte")

    def check_files(self, printed: bytes) -> None:
        self.check_count(printed)
        for name in (Path(key).name for key in self.objects):
            digest = hashlib.sha256((self.into / name).read_bytes()).hexdigest()
            insist(digest == name, f"curl's copy of {name} differs")

    def check_store(self, printed: bytes) -> None:
        insist(json.loads(printed)["bytes_transferred"] == self.bytes, "pull moved other objects")
        exported = self.scratch / "exported.safetensors"
        self.kvkeep("export", self.into, "chat", exported)
        insist(tensor_digests(exported) == self.digests, "the session that was pulled differs")
        exported.unlink()

    def rivals(self, relayed: str, far: str) -> list[Rival]:
        """Both lead through a relay, and `far` has the delay. curl shows what that lets through."""
        files = self.curl(True, self.endpoint)
        committed = "checked, and committed to a new store"
        near = [
            Rival(DISCARDED, "received", self.curl(False, self.endpoint), self.check_count),
            Rival(WRITTEN, "in the page cache", files, self.check_files),
            Rival(SYNCED, "on the disk", files, self.check_files, self.sync_files),
            Rival(UNSYNCED, f"{committed} in the page cache", self.pull("none"), self.check_store),
            Rival(DURABLE, f"{committed} on the disk", self.pull("durable"), self.check_store),
        ]
        return [
            *near,
            Rival(DISCARDED + DELAYED, "received", self.curl(False, far), self.check_count),
            *(
                Rival(pull.name + way, pull.done, pull.command, pull.check, endpoint=endpoint)
                for pull in near[-2:]
                for way, endpoint in ((RELAYED, relayed), (DELAYED, far))
            ),
        ]

    def run(self, rival: Rival, timed: bool) -> None:
        """Watching memory takes CPU, so it is done in the round that warms up."""
        self.into.mkdir()
        self.sync_files()
        environment = self.environment | settings(rival.endpoint or self.endpoint)
        with tempfile.TemporaryFile(dir=self.scratch) as output:
            start = time.perf_counter()
            with subprocess.Popen(rival.command, env=environment, stdout=output) as process:
                if not timed:
                    watch_memory(process, rival.peak_kib)
            rival.finish()
            if timed:
                rival.seconds.append(time.perf_counter() - start)
            insist(process.returncode == 0, f"{rival.name} failed")
            output.seek(0)
            rival.check(output.read())
        shutil.rmtree(self.into)


def spread(samples: list[float], digits: int) -> str:
    low, median, high = min(samples), statistics.median(samples), max(samples)
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def report(bench: Bench, rivals: list[Rival]) -> None:
    rounds = len(rivals[0].seconds)
    print(f"{bench.bytes / MIB:.0f} MiB in {len(bench.objects)} objects,", end=" ")
    print(f"{bench.connections} connections, {os.cpu_count()} CPUs shared with the server.")
    print(f"Medians of {rounds} interleaved rounds, with the lowest and the highest.\n")
    print("| Side | The bytes are | MiB/s | Peak anonymous MiB | Peak resident MiB |")
    print("|---|---|---|---|---|")
    for rival in rivals:
        speed = spread([bench.bytes / MIB / seconds for seconds in rival.seconds], 0)
        own, resident = (rival.peak_kib.get(name, 0) / 1024 for name in ("RssAnon", "VmHWM"))
        print(f"| {rival.name} | {rival.done} | {speed} | {own:.0f} | {resident:.0f} |")
    print(f"\n| Speed of | Over that of | Ratio in a round | At least {TARGET} |")
    print("|---|---|---|---|")
    seconds = {rival.name: rival.seconds for rival in rivals}
    for ours, theirs in RATIOS:
        if ours not in seconds or theirs not in seconds:
            continue
        ratios = [b / a for a, b in zip(seconds[ours], seconds[theirs], strict=True)]
        verdict = "met" if statistics.median(ratios) >= TARGET else "missed"
        print(f"| {ours} | {theirs} | {spread(ratios, 2)} | {verdict} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvkeep", type=Path, required=True, help="the tool")
    parser.add_argument("--weed", type=Path, required=True, help="SeaweedFS's program")
    parser.add_argument("--dir", type=Path, required=True, help="for scratch of 3 times the size")
    parser.add_argument("--mib", type=int, default=1024, help="the session's size (default 1024)")
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up (default 5)")
    parser.add_argument("--connections", type=int, default=32, help="of each side (default 32)")
    parser.add_argument("--only", default="", help="a pattern for the names of the sides to run")
    arguments = parser.parse_args()
    if not 1 <= arguments.mib <= 4096 or min(arguments.rounds, arguments.connections) < 1:
        parser.error("--mib must be from 1 to 4096, and --rounds and --connections 1 or more")
    if not arguments.dir.is_dir():
        parser.error(f"--dir {arguments.dir} is not a directory")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bench-pull-", dir=arguments.dir) as scratch:
        Path(scratch, "server").mkdir()
        with (
            Seaweed(arguments.weed, Path(scratch, "server")) as server,
            Delay(server.port, 0) as relayed,
            Delay(server.port, DELAY) as far,
        ):
            server.await_writes()
            bench = Bench(arguments, Path(scratch), server.endpoint)
            rivals = [
                r
                for r in bench.rivals(relayed.endpoint, far.endpoint)
                if re.search(arguments.only, r.name)
            ]
            insist(bool(rivals), "--only matches no side")
            for turn in range(arguments.rounds + 1):
                print(f"round {turn} of {arguments.rounds}", file=sys.stderr)
                first = turn % len(rivals)
                for rival in rivals[first:] + rivals[:first]:
                    bench.run(rival, timed=turn > 0)
    report(bench, rivals)


if __name__ == "__main__":
    main()
