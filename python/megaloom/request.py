"""One sequence on its way through the engine: from events to text."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

from megaloom.c_api import Event, Finish
from megaloom.engine import Engine, Sink
from megaloom.errors import InputError
from megaloom.options import Options, submission_of
from megaloom.output import FinishReason, Logprob, Output
from megaloom.reply import ReplyParser
from megaloom.text import Scanner
from megaloom.tokenizer import Detokenizer, Tokenizer

if TYPE_CHECKING:
    from megaloom.harmony import HarmonyReply

_REASONS: dict[Finish, FinishReason] = {Finish.STOP: "stop", Finish.LENGTH: "length", Finish.CANCELLED: "cancelled"}


class Request:
    """Streamed and whole answers are made of the same parts, so they cannot differ."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer | None,
        prompt: Sequence[int],
        options: Options,
        reply: "ReplyParser | HarmonyReply | None" = None,
    ) -> None:
        self.prompt, self.options = prompt, options
        self.is_finished = False
        self.id = -1
        self._engine, self._tokenizer, self._reply = engine, tokenizer, reply
        self._submission = submission_of(prompt, options, engine.context)
        stop = options.get("stop", [])
        self._stops = Scanner([stop] if isinstance(stop, str) else stop)
        if tokenizer is None and stop:
            raise InputError("stop strings need a tokenizer, and this model has none")
        if min(prompt[-8:]) < 0:
            raise InputError("a token id is negative")
        # A reply begins a text of its own, and a completion goes on with the prompt's.
        before = prompt if reply is None else ()
        skips = options.get("skip_special_tokens", True)
        marks = reply.marks if isinstance(reply, ReplyParser) else ()
        self._text = Detokenizer(tokenizer, before, skips, marks) if tokenizer else None
        self._prompt_logprobs: list[Logprob] = []

    def draws(self, count: int) -> list["Request"]:
        """This request and others like it, of which each adds one to the seed."""
        draws = [self]
        for offset in range(1, count):
            options: Options = {**self.options, "seed": self._submission.sampling.seed + offset}
            draws.append(Request(self._engine, self._tokenizer, self.prompt, options, copy.deepcopy(self._reply)))
        return draws

    def submit(self, sink: Sink) -> None:
        self.id = self._engine.submit(self._submission, sink)

    def cancel(self) -> None:
        self._engine.cancel(self.id)

    def read(self, event: Event) -> Output | None:
        """The part of the answer that an event brings, if any. The first has all of the prompt's log-probabilities."""
        if self.is_finished:
            return None
        self._engine.require_success(event)
        if event.is_prompt and event.token is not None:
            self._prompt_logprobs.append(Logprob(event.token, event.logprob, event.top_logprobs))
            return None
        output = Output(
            prompt_logprobs=self._prompt_logprobs,
            finish_reason=_REASONS[event.finish] if event.finish else None,
            prompt_tokens=len(self.prompt),
            cached_tokens=event.cached_tokens,
        )
        self._prompt_logprobs = []
        if self.options.get("max_tokens") == 0:
            output.finish_reason = "length"
        elif event.token is not None:
            output.token_ids.append(event.token)
            if "logprobs" in self.options:
                output.logprobs.append(Logprob(event.token, event.logprob, event.top_logprobs))
        if self._reply is not None and not isinstance(self._reply, ReplyParser):  # it reads tokens, and not text
            self._reply.parse(output)
            self._cut_at_stop(output.text, output)
        elif self._text is not None:
            self._add_text(self._text, output)
            if self._reply is not None:
                self._reply.parse(output)
        self.is_finished = output.finish_reason is not None
        return output

    def _add_text(self, detokenizer: Detokenizer, output: Output) -> None:
        text = "".join(map(detokenizer.push, output.token_ids)) if output.finish_reason != "stop" else ""
        if output.finish_reason is not None:
            text += detokenizer.finish()
        self._cut_at_stop(text, output)

    def _cut_at_stop(self, text: str, output: Output) -> None:
        output.text, stop, _ = self._stops.feed(text)
        if stop:
            output.text += stop if self.options.get("include_stop_str_in_output") else ""
            output.finish_reason = "stop"
            self.cancel()
        elif output.finish_reason is not None:
            output.text += self._stops.held
