"""Takes an assistant's text apart, as it arrives, into its reasoning, its content and its calls of tools."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from megaloom.errors import InputError
from megaloom.output import Output, ToolCall
from megaloom.template import Tool
from megaloom.text import Scanner, Trimmer

# Qwen's marks come first, and then Gemma 4's and Mistral's.
_THOUGHTS = [("<think>", "</think>"), ("<|channel>thought", "<channel|>"), ("[THINK]", "[/THINK]")]
_CALLS = [("<tool_call>", "</tool_call>"), ("<|tool_call>", "<tool_call|>")]
_GEMMA_QUOTE = '<|"|>'
_LLAMA_CALL = "<|python_tag|>"

State = Callable[[str, Output], None]


def _call_of(value: Any) -> ToolCall:
    arguments = value.get("arguments", value.get("parameters", {})) if isinstance(value, dict) else None
    if not isinstance(arguments, dict) or not isinstance(value.get("name"), str):
        raise ValueError("not a call")
    return ToolCall(value["name"], json.dumps(arguments, ensure_ascii=False, allow_nan=False))


def _bare_calls(text: str) -> list[ToolCall]:
    """Llama's: JSON objects, with semicolons between them."""
    calls, rest = [], text.strip().removeprefix(_LLAMA_CALL).lstrip()
    while rest:
        value, end = json.JSONDecoder().raw_decode(rest)
        calls.append(_call_of(value))
        rest = rest[end:].lstrip("; \n")
    return calls


def _gemma_call(text: str) -> ToolCall:
    """call:NAME and then JSON, but with bare keys, and with strings between marks and not escaped."""
    name, brace, rest = text.removeprefix("call:").partition("{")
    pieces = (brace + rest).split(_GEMMA_QUOTE)
    if not text.startswith("call:") or len(pieces) % 2 == 0:
        raise ValueError("not a call")
    pieces[::2] = [re.sub(r'(?<=[{,])\s*([^\s{}\[\],:"]+)\s*:', r'"\1":', piece) for piece in pieces[::2]]
    pieces[1::2] = [json.dumps(piece) for piece in pieces[1::2]]
    return _call_of({"name": name, "arguments": json.loads("".join(pieces))})


class ReplyParser:
    """Each state is a method that takes the next text. What is no valid call stays content, so nothing is lost."""

    def __init__(self, template: str, prompt: str, tools: Sequence[Tool], most_calls: float) -> None:
        self._tools = {tool["function"]["name"]: tool["function"] for tool in tools}
        self._think, self._end_think = next((pair for pair in _THOUGHTS if pair[1] in template), _THOUGHTS[0])
        self._call, self._end_call = next((pair for pair in _CALLS if pair[0] in template), _CALLS[0])
        self._has_tagged_calls = bool(tools) and self._call in template
        self._has_bare_calls = bool(tools) and not self._has_tagged_calls
        if self._has_bare_calls and "ipython" not in template:
            raise InputError(
                "tools are not supported for this model: its chat template is not like Qwen's, Llama's or Gemma 4's"
            )
        self._most_calls = most_calls
        self.calls = 0
        self._may_reason = self._end_think in template
        # Those that are special tokens must not be skipped.
        self.marks = [self._think.removesuffix("thought"), self._end_think] * self._may_reason
        self.marks += [self._call, self._end_call, _GEMMA_QUOTE] * self._has_tagged_calls
        self._held = ""
        self._reasoning, self._content = Trimmer(), Trimmer()
        self._enter(self._opening)
        if prompt.rstrip().endswith(self._think):
            self._enter(self._thinking, self._end_think)

    def parse(self, output: Output) -> None:
        """Moves the output's text to where it belongs."""
        text, output.text = output.text, ""
        self._state(text, output)
        if output.finish_reason is not None:
            self._finish(output)
            if self.calls and output.finish_reason == "stop":
                output.finish_reason = "tool_calls"

    def _enter(self, state: State, *marks: str) -> None:
        self._state, self._scanner = state, Scanner(marks)

    def _take_held(self) -> str:
        held, self._held = self._held, ""
        return held

    def _opening(self, text: str, output: Output) -> None:
        self._held += text
        start = self._held.lstrip()
        openers = [self._think] * self._may_reason + [_LLAMA_CALL, "{"] * self._has_bare_calls
        if self._may_reason and start.startswith(self._think):
            self._enter(self._thinking, self._end_think)
            self._held = start.removeprefix(self._think)
        elif start.startswith(tuple(openers)):
            self._enter(self._bare)
        elif any(opener.startswith(start) for opener in openers):
            return
        else:
            self._enter_content()
        self._state(self._take_held(), output)

    def _thinking(self, text: str, output: Output) -> None:
        thought, mark, rest = self._scanner.feed(text)
        output.reasoning += self._reasoning.feed(thought)
        if mark:
            self._enter(self._after_thinking)
            self._state(rest, output)

    def _after_thinking(self, text: str, output: Output) -> None:
        if text.strip():
            self._may_reason = False
            self._enter(self._opening)
            self._state(text.lstrip(), output)

    def _enter_content(self) -> None:
        self._enter(self._speaking, *[self._call] * self._has_tagged_calls)

    def _say(self, text: str, output: Output) -> None:
        output.text += self._content.feed(text) if self._has_tagged_calls else text

    def _speaking(self, text: str, output: Output) -> None:
        words, mark, rest = self._scanner.feed(text)
        self._say(words, output)
        if mark:
            self._enter(self._calling, self._end_call)
            self._state(rest, output)

    def _calling(self, text: str, output: Output) -> None:
        inside, mark, rest = self._scanner.feed(text)
        self._held += inside
        if mark:
            self._add_calls(self._tagged_calls, self._call + self._take_held() + mark, output)
            self._enter_content()
            self._state(rest, output)

    def _bare(self, text: str, output: Output) -> None:
        self._held += text

    def _finish(self, output: Output) -> None:
        rest = self._take_held() + self._scanner.held
        if self._state == self._thinking:
            output.reasoning += self._reasoning.feed(rest)
        elif self._state == self._calling:
            self._add_calls(self._tagged_calls, self._call + rest, output)
        elif self._state == self._bare:
            self._add_calls(_bare_calls, rest, output)
        else:
            self._say(rest, output)

    def _add_calls(self, read: Callable[[str], list[ToolCall]], text: str, output: Output) -> None:
        try:
            calls = read(text)
        except (ValueError, RecursionError):
            calls = []
        # Bare JSON is a call only by its name: it may as well be the answer.
        if not calls or (self._has_bare_calls and any(call.name not in self._tools for call in calls)):
            return self._say(text, output)
        for call in calls:
            self.calls += 1
            if self.calls <= self._most_calls:
                output.tool_calls.append(call)

    def _tagged_calls(self, text: str) -> list[ToolCall]:
        """Gemma's, or Qwen's: a JSON object, or for Qwen3-Coder a tag for each parameter."""
        inside = text.removeprefix(self._call).removesuffix(self._end_call).strip()
        if (self._call, self._end_call) == _CALLS[1]:
            return [_gemma_call(inside)]
        function = re.fullmatch(r"<function=([^>]+)>(.*)</function>", inside, re.DOTALL)
        if function is None:
            return [_call_of(json.loads(inside))]
        written = re.findall(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", function[2], re.DOTALL)
        arguments = {name: self._typed(function[1], name, value) for name, value in written}
        return [_call_of({"name": function[1], "arguments": arguments})]

    def _typed(self, function: str, parameter: str, value: str) -> Any:
        """Only the tool's schema tells the text "1" from the number."""
        try:
            schema = self._tools[function]["parameters"]["properties"][parameter]
            is_text = any("string" in option.get("type", "") for option in schema.get("anyOf", [schema]))
            return value if is_text else json.loads({"True": "true", "False": "false"}.get(value, value))
        except (LookupError, TypeError, AttributeError, ValueError):
            return value
