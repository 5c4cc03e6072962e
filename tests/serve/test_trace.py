"""One seeded day of chats, played to the bare server and through the proxy.

Nothing here believes the proxy: the work done is llama-server's own count, which includes the
proxy's prefills, and the ideal comes from the bare server's token ids.
"""

import os
import random
import signal
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest
from openai import OpenAI

from chats import FLAGS, FULL, HYBRID, MODELS, SLIDING, Question, Reply, said
from harness import Server, kvkeep, text, until

SEED = int(os.environ.get("KVKEEP_TEST_SEED", "1"))
TOOL = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Looks a word up.",
        "parameters": {"type": "object", "properties": {"word": {"type": "string"}}},
    },
}

# Each conversation is given the reply to one question, and makes its next.
Conversation = Generator[Question, Reply, None]
Words = Callable[[int, int], str]


def chat(words: Words, system: str, thinking: bool, moves: str) -> Conversation:
    """Moves: n for a new message, r to regenerate the last answer, e to edit the last message."""
    messages = [said("system", system)]
    for move in moves:
        if move == "n":
            messages = [*messages, said("user", words(80, 160))]
        elif move == "r":
            messages = messages[:-1]
        else:
            messages = [*messages[:-2], said("user", messages[-2]["content"][:10] + words(80, 160))]
        reply = yield Question(messages, thinking)
        # A tiny model never stops thinking, so its answer is made up.
        content = words(20, 40) if thinking else reply.content
        assert len(reply.thoughts if thinking else reply.content) >= len(reply.ids)
        messages = [*messages, said("assistant", content, reasoning_content=reply.thoughts)]


def agent(words: Words, loops: list[int]) -> Conversation:
    """Makes so many tool calls after each user message."""
    messages = [said("system", words(300, 400))]
    for calls in loops:
        messages = [*messages, said("user", words(80, 160))]
        for _ in range(calls):
            reply = yield Question(messages, True, [TOOL])
            function = {"name": "look", "arguments": f'{{"word": "{words(4, 8)}"}}'}
            call = {"id": words(9, 9), "type": "function", "function": function}
            request = said("assistant", "", reasoning_content=reply.thoughts, tool_calls=[call])
            messages = [*messages, request, said("tool", words(80, 160), tool_call_id=call["id"])]
        reply = yield Question(messages, True, [TOOL])
        messages = [*messages, said("assistant", words(20, 40), reasoning_content=reply.thoughts)]


def common(one: list[int], other: list[int]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


@dataclass
class Day:
    questions: list[Question] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    computed: list[int] = field(default_factory=list)  # prompt tokens, for each question


def processed(server: Server) -> int:
    return int(server.metrics()["llamacpp:prompt_tokens_total"])


def stop(server: Server, number: int, last: Reply) -> None:
    """A kill comes once the last answer is in the store. Ctrl-C has to put it there."""
    if number == signal.SIGINT:
        server.interrupt()
        return
    if server.store:
        length = last.prompt_tokens + len(last.ids) - 1
        until(lambda: length in [s["position"] for s in kvkeep("ls", server.store)], server.log)
    server.kill()


def play(server: Server, client: OpenAI) -> Day:
    dice = random.Random(SEED)

    def words(least: int, most: int) -> str:
        return text(dice.randint(least, most), dice.random())

    system = words(500, 500)
    conversations = [
        chat(words, system, False, "nnrnnn"),
        chat(words, system, True, "nnnenn"),
        chat(words, system, True, "nnrnen"),
        agent(words, [3, 2, 0]),
    ]
    waiting = {conversation: next(conversation) for conversation in conversations}
    stops = {6: signal.SIGKILL, 11: signal.SIGINT, 16: signal.SIGKILL, 21: signal.SIGKILL}
    day, counted = Day(), 0
    while waiting:
        for conversation in dice.sample(list(waiting), len(waiting)):
            question = waiting.pop(conversation)
            reply = question.ask(client, stream=dice.random() < 0.5)
            day.questions.append(question)
            day.replies.append(reply)
            day.computed.append(processed(server) - counted)
            counted += day.computed[-1]
            if number := stops.get(len(day.replies)):
                stop(server, number, reply)
                server.start()
                counted = 0
            try:
                waiting[conversation] = conversation.send(reply)
            except StopIteration:
                continue
    return day


@dataclass
class Reference:
    day: Day
    needed: list[int]  # of each prompt, what no earlier request had computed
    mistaken: Reply  # to the last question, if the first 100 tokens had been others

    def share(self, day: Day) -> float:
        """Of the longest prefixes ever computed, how much was not computed again."""
        asked = sum(reply.prompt_tokens for reply in self.day.replies)
        return (asked - sum(day.computed)) / (asked - sum(self.needed))


@cache
def reference(model: str) -> Reference:
    with Server(model, *FLAGS) as server, server.client() as client:
        day = play(server, client)
        sequences: list[list[int]] = []
        needed = []
        for question, reply in zip(day.questions, day.replies, strict=True):
            prompt = question.ids(server)
            assert len(prompt) == reply.prompt_tokens
            # A prompt's last token is always computed, and an answer's last never is.
            longest = max((common(prompt[:-1], earlier) for earlier in sequences), default=0)
            needed.append(len(prompt) - longest)
            sequences.append(prompt + reply.ids[:-1])

        last = day.questions[-1]
        system = said("system", text(100, "other") + last.messages[0]["content"][100:])
        other = Question([system, *last.messages[1:]], last.thinking, last.tools)
        return Reference(day, needed, other.ask(client, stream=False))


@pytest.mark.parametrize("model", MODELS)
def test_bare_server_computes_much_of_the_day_again(model: str) -> None:
    bare = reference(model)
    print(f"{model}: the bare server reuses {bare.share(bare.day):.2%}")
    assert 0 < bare.share(bare.day) < 0.7


@pytest.mark.parametrize("model", MODELS)
def test_wrong_cache_of_the_first_tokens_would_show_in_the_longest_prompt(model: str) -> None:
    bare = reference(model)
    right = bare.day.replies[-1]
    assert right.prompt_tokens == bare.mistaken.prompt_tokens
    assert right.prompt_tokens == max(reply.prompt_tokens for reply in bare.day.replies)
    assert right != bare.mistaken


@pytest.mark.parametrize(
    ("model", "slots"),
    [
        *[(model, "default") for model in MODELS],
        *[(model, "2") for model in [FULL, SLIDING, HYBRID]],
        (HYBRID, "1"),
    ],
)
def test_proxy_reuses_what_was_ever_computed_and_answers_the_same(
    model: str, slots: str, store: Path
) -> None:
    bare = reference(model)
    flags = [] if slots == "default" else ["--parallel", slots]
    with Server(model, *FLAGS, *flags, store=store) as server, server.client() as client:
        day = play(server, client)
        assert server.interrupt() == 0
    for got, expected in zip(day.replies, bare.day.replies, strict=True):
        assert got == expected
    excess = [done - needed for done, needed in zip(day.computed, bare.needed, strict=True)]
    print(f"{model}, {slots} slots: the proxy reuses {bare.share(day):.2%}; excess {excess}")
    # Above 1, the server's count would have missed something.
    assert 0.99 <= bare.share(day) <= 1, excess
    assert kvkeep("verify", store)["ok"]
