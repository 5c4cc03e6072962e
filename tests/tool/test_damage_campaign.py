"""Whatever the damage, a command gives an error, the right answer or that of the commit before."""

import struct

import pytest

from campaign import MOST_GROWTH, Campaign, disk_bytes, scratch_directory, seeds
from harness import Store, counting
from lmdb_file import LmdbFile


@pytest.mark.parametrize("aged", [False, True], ids=["young", "aged"])
def test_no_command_dies_hangs_or_prints_a_wrong_number(aged: bool) -> None:
    with scratch_directory() as scratch:
        Campaign(scratch, aged).try_seeds(seeds(380))


def test_wrong_count_of_pages_takes_no_disk_and_drops_nothing() -> None:
    with scratch_directory() as scratch:
        store = Store(scratch / "store")
        store.ok("append", "kept", stdin=counting(0, 3))
        store.ok("budget", "8M")
        file = LmdbFile(store.data())
        # Upwards, so that a fault shows while it is still small.
        for count in (1 << 12, 1 << 20, 1 << 36, 1 << 63):
            for place in file.page_counts():
                with store.edit() as data:
                    data[:] = file.data
                    struct.pack_into("=Q", data, place, count)
                store.ok("append", "new", stdin=counting(0, 1))
                assert disk_bytes(store) < MOST_GROWTH
                assert store.names() == ["kept", "new"]
