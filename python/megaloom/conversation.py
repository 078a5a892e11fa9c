"""`megaloom chat`: answers on standard output, and reasoning and notices on standard error."""

import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from megaloom.errors import InputError
from megaloom.llm import LLM
from megaloom.options import Defaults
from megaloom.output import Output
from megaloom.template import Message

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _write(text: str, stream: TextIO) -> None:
    """A model's text is no command to the terminal."""
    try:
        print(_CONTROL.sub("", text) if stream.isatty() else text, end="", file=stream, flush=True)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)


def _answer(llm: LLM, messages: list[Message], options: Mapping[str, Any]) -> str:
    answer, is_reasoning = Output(), False
    for part in llm.stream_chat(messages, **options):
        _write(part.reasoning, sys.stderr)
        is_reasoning |= bool(part.reasoning)
        if is_reasoning and (part.text or part.finish_reason):
            _write("\n\n", sys.stderr)
            is_reasoning = False
        _write(part.text, sys.stdout)
        answer = Output.joined([answer, part])
    _write("\n", sys.stdout)
    if answer.finish_reason == "length":
        print(f"megaloom: the answer was cut at {len(answer.token_ids)} tokens", file=sys.stderr)
    return answer.text


def _questions() -> Iterator[str]:
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if is_terminal:
        import readline  # noqa: F401 (it gives input() its line editing)

        print("megaloom: Ctrl-C stops an answer, and Ctrl-D ends the conversation", file=sys.stderr)
    while True:
        try:
            if question := input("> " if is_terminal else "").strip():
                yield question
        except (EOFError, KeyboardInterrupt):
            return _write("\n" if is_terminal else "", sys.stdout)


def converse(model: Mapping[str, Any], text: str | None, system: str | None, options: Mapping[str, Any]) -> None:
    Defaults(None).under(options)  # so that a bad flag is refused before the download
    llm = LLM(**model)
    messages: list[Message] = [{"role": "system", "content": system}] if system is not None else []
    if text is not None:
        _answer(llm, [*messages, {"role": "user", "content": text}], options)
        return
    llm.render([{"role": "user", "content": "Hello"}], (), None)  # so that nobody types to a model that cannot chat
    if sys.stdin.isatty():
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for question in _questions():
        asked = [*messages, {"role": "user", "content": question}]
        try:
            messages = [*asked, {"role": "assistant", "content": _answer(llm, asked, options)}]
        except KeyboardInterrupt:
            print("\nmegaloom: stopped; that turn is forgotten", file=sys.stderr)
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            print(f"megaloom: {error}", file=sys.stderr)
