"""Answers in OpenAI's shapes. A whole answer has one part for each choice, and a stream has a part in each chunk."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from megaloom.output import Logprob, Output
from megaloom.request import Request
from megaloom.server.bodies import Body
from megaloom.tokenizer import Detokenizer, Tokenizer

Json = dict[str, Any]

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def _finite(logprob: float) -> float:
    return logprob if logprob > _LEAST_LOGPROB else _LEAST_LOGPROB


class Answer(ABC):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, model: str, body: Body, requests: list[Request], tokenizer: Tokenizer | None) -> None:
        self.requests = requests
        self.is_streamed = body.get("stream", False)
        self._body, self._tokenizer = body, tokenizer
        self._head = {
            "id": self.id_prefix + uuid.uuid4().hex,
            "object": self.chunk_object if self.is_streamed else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }
        stream_options = body.get("stream_options", {})
        self._ends_with_usage = bool(stream_options.get("include_usage"))
        self._has_running_usage = self._ends_with_usage and bool(stream_options.get("continuous_usage_stats"))
        self._prompt_tokens = sum(len(request.prompt) for request in requests[:: body.get("n", 1)])
        self._completion_tokens = self._cached_tokens = 0
        self._begun: set[int] = set()

    def whole(self, outputs: Sequence[Output]) -> Json:
        choices = [self._choice(index, output) for index, output in enumerate(outputs)]
        return {**self._head, "choices": choices, "usage": self._usage()}

    def chunk(self, index: int, part: Output) -> Json:
        chunk = {**self._head, "choices": [self._choice(index, part)]}
        if self._ends_with_usage:
            chunk["usage"] = self._usage() if self._has_running_usage else None
        return chunk

    def last_chunks(self) -> list[Json]:
        return [{**self._head, "choices": [], "usage": self._usage()}] if self._ends_with_usage else []

    @abstractmethod
    def _contents(self, index: int, part: Output, is_first: bool) -> Json: ...

    def _choice(self, index: int, part: Output) -> Json:
        is_first = index not in self._begun
        self._begun.add(index)
        self._completion_tokens += len(part.token_ids)
        if is_first and index % self._body.get("n", 1) == 0:
            self._cached_tokens += part.cached_tokens
        choice = {"index": index, **self._contents(index, part, is_first), "finish_reason": part.finish_reason}
        if self._body.get("return_token_ids"):
            choice["token_ids"] = part.token_ids
        return choice

    def _usage(self) -> Json:
        return {
            "prompt_tokens": self._prompt_tokens,
            "completion_tokens": self._completion_tokens,
            "total_tokens": self._prompt_tokens + self._completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self._cached_tokens},
        }

    def _name(self, token: int) -> str:
        """As OpenAI writes a token, so that parts of characters stay apart."""
        spelling = self._tokenizer.bytes_of(token) if self._tokenizer else b""
        try:
            return spelling.decode() or f"token_id:{token}"
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


class Completion(Answer):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(
        self, model: str, body: Body, requests: list[Request], tokenizer: Tokenizer | None, texts: list[str]
    ) -> None:
        """`texts` are the prompts as they are to be echoed."""
        super().__init__(model, body, requests, tokenizer)
        self._texts = texts
        self._offsets = [0] * len(requests)
        self._spellers: dict[int, Detokenizer] = {}

    def _contents(self, index: int, part: Output, is_first: bool) -> Json:
        request, echoes = self.requests[index], is_first and self._body.get("echo", False)
        text = self._texts[index // self._body.get("n", 1)] + part.text if echoes else part.text
        if "logprobs" not in request.options:
            return {"text": text, "logprobs": None}
        if is_first and self._tokenizer is not None:
            skips = request.options.get("skip_special_tokens", True)
            self._spellers[index] = Detokenizer(self._tokenizer, () if echoes else request.prompt, skips)
        unscored = list(request.prompt[:1]) if echoes else []
        scored = part.prompt_logprobs + part.logprobs
        tokens = unscored + [one.token for one in scored]
        logprobs = {
            "tokens": [self._name(token) for token in tokens],
            "token_logprobs": [None] * len(unscored) + [_finite(one.logprob) for one in scored],
            "top_logprobs": [None] * len(unscored) + [self._alternatives(one) for one in scored],
            "text_offset": [self._offset_of(index, token) for token in tokens],
        }
        return {"text": text, "logprobs": logprobs}

    def _alternatives(self, one: Logprob) -> dict[str, float]:
        named: dict[str, float] = {}
        for token, logprob in (one.top | {one.token: one.logprob}).items():
            named.setdefault(self._name(token), _finite(logprob))  # of two with one name, the likelier
        return named

    def _offset_of(self, index: int, token: int) -> int:
        offset = self._offsets[index]
        if index in self._spellers:
            self._offsets[index] += len(self._spellers[index].push(token))
        return offset


class Chat(Answer):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: str, body: Body, requests: list[Request], tokenizer: Tokenizer) -> None:
        super().__init__(model, body, requests, tokenizer)
        self._bytes_of = tokenizer.bytes_of
        self._calls = [0] * len(requests)

    def _contents(self, index: int, part: Output, is_first: bool) -> Json:
        message: Json = {"role": "assistant", "content": ""} if is_first else {}
        if part.text:
            message["content"] = part.text
        elif part.tool_calls and not self.is_streamed:
            message["content"] = None
        if part.reasoning:
            message["reasoning_content"] = part.reasoning
        for call in part.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            entry = {"id": "call_" + uuid.uuid4().hex[:24], "type": "function", "function": function}
            message.setdefault("tool_calls", []).append({"index": self._calls[index], **entry})
            self._calls[index] += 1
        logprobs = None
        if "logprobs" in self.requests[index].options:
            logprobs = {"content": [self._scored(one) for one in part.logprobs]}
        return {"delta" if self.is_streamed else "message": message, "logprobs": logprobs}

    def _scored(self, one: Logprob) -> Json:
        def entry(token: int, logprob: float) -> Json:
            return {"token": self._name(token), "logprob": _finite(logprob), "bytes": list(self._bytes_of(token))}

        return {**entry(one.token, one.logprob), "top_logprobs": [entry(*other) for other in one.top.items()]}
