"""What a request gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


@dataclass(frozen=True)
class Logprob:
    """Of one token, from the raw logits."""

    token: int
    logprob: float
    top: dict[int, float]  # the likeliest tokens in its place, likeliest first


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # a JSON object


@dataclass
class Output:
    """An answer, or in a stream the part of one that is new. Only the last part has a `finish_reason`."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)  # a stop token included
    logprobs: list[Logprob] = field(default_factory=list)
    prompt_logprobs: list[Logprob] = field(default_factory=list)  # from the prompt's second token on
    finish_reason: FinishReason | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of the prompt, which were not computed again

    @staticmethod
    def joined(parts: Iterable["Output"]) -> "Output":
        whole = Output()
        for part in parts:
            whole.text += part.text
            whole.reasoning += part.reasoning
            whole.tool_calls += part.tool_calls
            whole.token_ids += part.token_ids
            whole.logprobs += part.logprobs
            whole.prompt_logprobs += part.prompt_logprobs
            whole.finish_reason = part.finish_reason
            whole.prompt_tokens, whole.cached_tokens = part.prompt_tokens, part.cached_tokens
        return whole
