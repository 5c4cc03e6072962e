"""Eight clients at once, who hang up while either process is killed under them.

KVKEEP_TEST_REQUESTS sets how many requests reach the proxy; the full size is 1000.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import openai
import pytest

from chats import FLAGS, FULL, HYBRID, SLIDING, Question, Reply, said
from harness import PATIENCE, Server, kvkeep, text, until

SEED = int(os.environ.get("KVKEEP_TEST_SEED", "1"))
REQUESTS = int(os.environ.get("KVKEEP_TEST_REQUESTS", "90"))
CLIENTS = 8
ENDLESS = 400  # tokens of an answer that its client will not wait for


def kill_child(server: Server) -> None:
    server.kill_child()
    assert server.wait() == 1


def kill_both(server: Server) -> None:
    os.kill(server.child(), signal.SIGKILL)
    server.kill()


def interrupt(server: Server) -> None:
    assert server.interrupt() == 0


STOPS: list[Callable[[Server], object]] = [Server.kill, kill_child, interrupt, kill_both]


class Storm:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.changed = threading.Condition()
        self.sent = 0
        self.allowed = 0  # requests until the next stop; none is sent to a proxy that is down
        self.stops = 0
        self.answered: list[tuple[Question, Reply]] = []
        self.outcomes: Counter[str] = Counter()

    def admit(self) -> int | None:
        """How many stops there have been, or None at the end."""
        with self.changed:
            assert self.changed.wait_for(
                lambda: self.sent < self.allowed or self.sent >= REQUESTS, PATIENCE
            )
            if self.sent >= REQUESTS:
                return None
            self.sent += 1
            self.changed.notify_all()
            return self.stops

    def attempt(self, client: openai.OpenAI, question: Question, dice: random.Random) -> str:
        chance = dice.random()
        if chance < 0.1:
            body = question.body() | {"max_tokens": ENDLESS, "stream": chance < 0.05}
            with closing(self.server.send("POST", "/v1/chat/completions", body)):
                time.sleep(dice.random() / 20)
            return "left at once"
        if chance < 0.2:
            with replace(question, length=ENDLESS).send(client, stream=True) as chunks:
                next(chunks)
            return "left a stream"
        self.answered.append((question, question.ask(client, stream=chance < 0.6)))
        return "answered"

    def client(self, number: int) -> None:
        dice = random.Random(f"{SEED} {number}")
        messages = []
        with self.server.client() as client:
            while (stops := self.admit()) is not None:
                if not messages or len(messages) > dice.randint(4, 10):
                    messages = [said("system", text(120, dice.randrange(2)))]
                messages = [*messages, said("user", text(dice.randint(10, 60), dice.random()))]
                question = Question(messages, thinking=number % 2 == 0, length=6)
                try:
                    outcome = self.attempt(client, question, dice)
                except Exception as error:
                    if self.stops == stops or isinstance(error, AssertionError):
                        raise
                    outcome = "cut off"
                with self.changed:
                    self.outcomes[outcome] += 1
                answers = [reply.content for asked, reply in self.answered if asked is question]
                messages = [*messages, said("assistant", "".join(answers) or "none")]

    def allow(self, count: int) -> None:
        with self.changed:
            self.allowed = min(self.sent + count, REQUESTS)
            self.changed.notify_all()

    def blow(self) -> None:
        dice = random.Random(SEED)
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self.client, number) for number in range(CLIENTS)]
            try:
                for stop in cycle(STOPS):
                    self.allow(dice.randint(16, 20) if self.stops < 4 else dice.randint(10, 70))
                    until(lambda: self.sent == self.allowed or any(c.done() for c in clients))
                    if self.sent < self.allowed or self.sent == REQUESTS:
                        break
                    time.sleep(dice.random() / 10)
                    self.stops += 1
                    stop_and_look(self.server, stop)
                    self.server.start()
            finally:
                with self.changed:
                    self.sent = REQUESTS
                    self.changed.notify_all()
            for client in clients:
                client.result()


def stop_and_look(server: Server, stop: Callable[[Server], object]) -> None:
    """Every way to stop also fails if it leaves an orphan."""
    words = server.child_arguments()
    slot_folder = Path(words[words.index("--slot-save-path") + 1])
    stop(server)
    assert not slot_folder.exists()
    assert list(server.temporary.iterdir()) == []
    assert server.store
    assert {path.name for path in server.store.iterdir()} <= {"data.mdb", "lock.mdb"}


@pytest.mark.parametrize("model", [FULL, SLIDING, HYBRID])
def test_disconnects_and_kills_leave_right_answers_and_a_sound_store(
    model: str, store: Path
) -> None:
    with Server(model, *FLAGS, store=store) as server:
        storm = Storm(server)
        storm.blow()
        stop_and_look(server, interrupt)
    print(f"{model}: {storm.stops} stops, {dict(storm.outcomes)}")
    assert storm.outcomes.total() == REQUESTS
    assert storm.stops >= len(STOPS)
    assert set(storm.outcomes) == {"answered", "left at once", "left a stream", "cut off"}
    assert kvkeep("verify", store)["ok"]
    assert kvkeep("show", store)["counters"]["tokens_reused"] > 0

    # With no cache at all, the reference owes nothing to the order of the requests.
    with (
        Server(model, *FLAGS, "--parallel", 1, "--no-cache-prompt") as bare,
        bare.client() as client,
    ):
        for question, reply in storm.answered:
            assert reply == question.ask(client, stream=False)
