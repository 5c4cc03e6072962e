"""Whatever the damage, a command gives an error, the right answer or that of the commit before."""

from pathlib import Path

import pytest

from campaign import Campaign, scratch_directory, seeds


@pytest.mark.parametrize("aged", [False, True], ids=["young", "aged"])
def test_no_command_dies_hangs_or_prints_a_wrong_number(aged: bool) -> None:
    with scratch_directory() as scratch:
        Campaign(Path(scratch), aged).try_seeds(seeds(340))
