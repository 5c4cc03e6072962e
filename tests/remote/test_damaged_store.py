"""Damage to a store never reaches a bucket, and a pull into such a store never misleads."""

import shutil
from pathlib import Path
from random import Random

from bucket import Bucket
from caches import MANIFESTS
from campaign import SESSIONS, Campaign, scratch_directory, seeds
from harness import CRASH, Store
from varied import steps


class RemoteCampaign(Campaign):
    def __init__(self, scratch: Path, remote: Bucket) -> None:
        super().__init__(scratch, aged=True)
        self.remote = remote
        self.trials = [self.try_push, self.try_pull]
        # One pull continues a session, and the other makes one that shares a prefix.
        ahead = Store(shutil.copytree(self.store.path, scratch / "ahead"))
        ahead.ok("append", "chat", stdin=steps(200, 230, 8))
        ahead.ok("fork", "model", "new", "--at", 80)
        self.offered = {}
        for name in ("chat", "new"):
            ahead.ok("push", name, remote.url)
            self.offered[name] = self.content(ahead, name)

    def content(self, store: Store, name: str) -> bytes | None:
        done = self.run(("export", name), store=store)
        return done.stdout if done.returncode == 0 else None

    def try_file(self, data: bytes, random: Random, turn: int) -> None:
        shutil.rmtree(self.store.path / "remote", ignore_errors=True)
        super().try_file(data, random, turn)

    def try_push(self, random: Random) -> None:
        name = random.choice(SESSIONS)
        target = Bucket(self.remote.client, f"{self.remote.prefix}{self.tally['commands']}")
        pushed = self.run(("push", name, target.url)).returncode == 0
        self.tally["pushes done" if pushed else "pushes refused"] += 1
        assert bool(target.sizes(MANIFESTS)) == pushed
        if pushed:
            new = Store(self.scratch / "new")
            shutil.rmtree(new.path, ignore_errors=True)
            new.ok("pull", name, target.url)
            assert self.content(new, name) in self.truths(("export", name)), "damage was pushed"
        for key in target.sizes():
            target.delete(key)

    def try_pull(self, random: Random) -> None:
        name = random.choice(sorted(self.offered))
        done = self.run(("pull", name, self.remote.url))
        self.tally["pulls done" if done.returncode == 0 else "pulls refused"] += 1
        pulled, unchanged = [self.offered[name]], self.truths(("export", name))
        truths = pulled if done.returncode == 0 else unchanged + pulled * (CRASH in done.stderr)
        self.judge(("export", name), self.run(("export", name)), truths)
        self.read(("export", random.choice([other for other in SESSIONS if other != name])))


def test_push_and_pull_never_spread_damage(remote: Bucket) -> None:
    with scratch_directory() as scratch:
        campaign = RemoteCampaign(scratch, remote)
        campaign.try_seeds(seeds(68))
    assert all(campaign.tally[f"{what} done"] for what in ("pushes", "pulls"))
