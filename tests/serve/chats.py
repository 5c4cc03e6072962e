"""Conversations through the official client, and answers that can be compared closely."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from openai import OpenAI

from harness import EXACT, Server

FULL, SLIDING, HYBRID = "llama-narrow", "gemma3-narrow", "jamba"
MODELS = [FULL, "deepseek2-narrow", SLIDING, "mamba", HYBRID]
FLAGS = [*EXACT, "--metrics", "--chat-template-file", Path(__file__).with_name("thinking.jinja")]
FLAGS += ["--ubatch-size", "128"]  # halves the time of a long prompt
ROUNDING = 5e-4  # of a log probability, between two ways of cutting a prompt into batches
# The end of a turn, a space and "<": the server would hold these back or trim them from an answer.
UNWANTED = {"2": -100, str(3 + ord(" ")): -100, str(3 + ord("<")): -100}

Message = dict[str, Any]


def said(role: str, content: str, **more: object) -> Message:
    return {"role": role, "content": content, **more}


@dataclass
class Reply:
    """A tiny model's text often survives a wrong cache. Its probabilities do not."""

    thoughts: str = ""
    content: str = ""
    ids: list[int] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    prompt_tokens: int = 0

    def add(self, message: Any, logprobs: Any) -> None:
        self.thoughts += getattr(message, "reasoning_content", None) or ""
        self.content += message.content or ""
        for token in logprobs.content if logprobs else []:
            self.ids.append(token.id)
            self.chances.append(token.logprob)

    def __eq__(self, other: object) -> bool:
        close = {"chances": pytest.approx(self.chances, abs=ROUNDING)}
        return isinstance(other, Reply) and vars(other) == vars(self) | close


@dataclass
class Question:
    messages: list[Message]
    thinking: bool = False
    tools: list[Message] = field(default_factory=list)
    length: int = 12

    def body(self) -> dict[str, Any]:
        tools = {"tools": self.tools} if self.tools else {}
        return {"messages": self.messages, **tools}

    def switches(self) -> dict[str, Any]:
        return {"chat_template_kwargs": {"enable_thinking": self.thinking}}

    def send(self, client: OpenAI, **more: Any) -> Any:
        # The server refuses `logprobs` in a stream with tools, but not its own word for them.
        return client.chat.completions.create(
            model="tiny",
            temperature=0,
            max_tokens=self.length,
            logit_bias=UNWANTED,
            extra_body=self.switches() | {"n_probs": 1},
            **self.body(),
            **more,
        )

    def ask(self, client: OpenAI, stream: bool) -> Reply:
        """Raises if the answer is not whole."""
        reply = Reply()
        if stream:
            usage = None
            with self.send(client, stream=True, stream_options={"include_usage": True}) as chunks:
                for chunk in chunks:
                    usage = chunk.usage
                    for choice in chunk.choices:
                        reply.add(choice.delta, choice.logprobs)
            assert usage, "the stream ended early, and with no error"
        else:
            answer = self.send(client)
            reply.add(answer.choices[0].message, answer.choices[0].logprobs)
            usage = answer.usage
        assert len(reply.ids) == usage.completion_tokens == self.length
        reply.prompt_tokens = usage.prompt_tokens
        return reply

    def ids(self, server: Server) -> list[int]:
        prompt = server.post("/apply-template", **self.body(), **self.switches())["prompt"]
        return list(server.post("/tokenize", content=prompt, add_special=True)["tokens"])
