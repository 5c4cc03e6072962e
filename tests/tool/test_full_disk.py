"""rm on a disk that is really full. It needs root or user namespaces."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, Store, command_line, line

# A copy has no reserve, so the 100 KiB that are left are all the room that there is.
SCRIPT = """
set -e
mount -t tmpfs -o size=8m none disk
cp -r --sparse=never store disk/store
cat /dev/zero > disk/filler 2> /dev/null || truncate -s -100K disk/filler
"$0" rm disk/store "$@" > removed
"$0" ls disk/store --json
"""


@pytest.mark.parametrize("by_scope", [False, True])
def test_rm_takes_one_session_at_a_time_if_there_is_no_room_for_all(
    store: Store, tmp_path: Path, by_scope: bool
) -> None:
    names = [f"{number:03}" + "x" * 250 for number in range(180)]
    for number, name in enumerate(names):
        store.ok("append", name, "--scope", str(number % 3), stdin=line([1.0] * 40))
    store.ok("compact")
    (tmp_path / "disk").mkdir()
    words = ["--scope", "0"] if by_scope else names[::3]
    left = subprocess.run(
        ["unshare", "-rm", "sh", "-c", SCRIPT, *command_line(*words)],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )
    assert [entry["name"] for entry in json.loads(left.stdout)] == sorted({*names} - {*names[::3]})
    assert (tmp_path / "removed").read_text().split()[1::2] == names[::3]
