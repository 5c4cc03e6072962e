"""Runs clang-tidy on each C file, unless it has passed with the same text, headers and flags.

Usage: tidy.py BUILD FILE...
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
PASSED = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvkeep-tests/tidy"


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def digest(settings: str, command: str) -> str:
    """Of all that the verdict depends on, which is the same in every checkout."""
    *compiler, _, _, _, source = shlex.split(command)  # less "-o OBJECT -c"
    files = shlex.split(output(*compiler, "-M", source).replace("\\\n", " "))[1:]
    result = hashlib.sha256((settings + command.replace(str(ROOT), "")).encode())
    for file in files:
        result.update(Path(file).read_bytes())
    return result.hexdigest()


def main(build: str, *sources: str) -> int:
    settings = output("clang-tidy", "--dump-config") + output("clang-tidy", "--version")
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(source: str) -> bool:
        command = commands.get(Path(source).resolve())
        mark = PASSED / digest(settings, command) if command else None
        if mark and mark.exists():
            return True
        tidy = ["clang-tidy", "--quiet", "-p", build, source]
        done = subprocess.run(tidy, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout, done.stderr, sep="", flush=True)
        elif mark:
            mark.touch()
        return not done.returncode

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(passes, sources))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
