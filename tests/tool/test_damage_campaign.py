"""Whatever the damage, a command gives an error, the right answer or that of the commit before.

KVKEEP_TEST_DAMAGES is the number of files, and KVKEEP_TEST_FIRST_DAMAGE the seed of the first.
"""

import os
import tempfile
from pathlib import Path
from random import Random

import pytest

from campaign import Campaign
from damages import DAMAGES
from lmdb_file import LmdbFile

COUNT = int(os.environ.get("KVKEEP_TEST_DAMAGES", "520"))
FIRST = int(os.environ.get("KVKEEP_TEST_FIRST_DAMAGE", "0"))


@pytest.fixture
def campaign():
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="kvkeep-damage-", dir=memory) as scratch:
        yield Campaign(Path(scratch))


def test_no_command_dies_hangs_or_prints_a_wrong_number(campaign):
    file = LmdbFile(campaign.commits[0])
    failures = []
    for seed in range(FIRST, FIRST + COUNT):
        random, data, damage = Random(seed), bytearray(file.data), DAMAGES[seed % len(DAMAGES)]
        what = damage(data, file, random)
        try:
            campaign.try_file(bytes(data), random, seed)
        except AssertionError as failure:
            failures.append(f"seed {seed}, {damage.__name__}, {what}: {str(failure)[:300]}")
    print(f"\n{COUNT} files of {len(file.data)} bytes, {len(failures)} failed")
    print("\n".join(f"{count:8} {what}" for what, count in sorted(campaign.tally.items())))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert campaign.tally["right"] + campaign.tally["refused"] > COUNT
