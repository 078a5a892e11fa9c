"""gpt-oss's chat format, Harmony, which its own library renders and parses."""

import base64
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import openai_harmony as harmony
from openai_harmony import Role

from megaloom.errors import InputError
from megaloom.output import Output, ToolCall
from megaloom.template import Message, Tool, normalized
from megaloom.tokenizer import Tokenizer

_ORDINARY_TOKENS = 199998
_FUNCTIONS = "functions."
_VOCABULARY_FOLDER = "TIKTOKEN_ENCODINGS_BASE"


def _load_encoding(tokenizer: Tokenizer) -> harmony.HarmonyEncoding:
    """The library would download its vocabulary. It gets the checkpoint's instead, and checks that by its hash."""
    lines = (b"%s %d\n" % (base64.b64encode(tokenizer.byte_level(token)), token) for token in range(_ORDINARY_TOKENS))
    before = os.environ.get(_VOCABULARY_FOLDER)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[_VOCABULARY_FOLDER] = folder
        try:
            Path(folder, "o200k_base.tiktoken").write_bytes(b"".join(lines))
            return harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
        except (harmony.HarmonyError, KeyError):
            raise InputError("tokenizer.json has Harmony's marks, but not the vocabulary of gpt-oss") from None
        finally:
            del os.environ[_VOCABULARY_FOLDER]
            os.environ.update({} if before is None else {_VOCABULARY_FOLDER: before})


def _system(variables: Mapping[str, Any]) -> harmony.SystemContent:
    """It takes the variables that the checkpoint's own template takes."""
    effort = variables.get("reasoning_effort", "medium")
    if effort not in ("low", "medium", "high"):
        raise InputError("reasoning_effort must be low, medium or high")
    if variables.get("builtin_tools"):
        raise InputError("builtin_tools are not supported")
    system = harmony.SystemContent(
        reasoning_effort=harmony.ReasoningEffort(effort.capitalize()), conversation_start_date=date.today().isoformat()
    )
    return system.with_model_identity(str(variables["model_identity"])) if "model_identity" in variables else system


def _said(role: Role, text: str, channel: str | None = None, name: str | None = None) -> harmony.Message:
    author = harmony.Author(role=role, name=name)
    return harmony.Message(author=author, content=[harmony.TextContent(text=text)], channel=channel)


def _assistant(message: Message, is_answered: bool) -> Iterator[harmony.Message]:
    calls = message.get("tool_calls", [])
    # The model's reasoning goes on after a call, and ends with its answer.
    if not is_answered and (reasoning := message.get("reasoning_content") or message.get("reasoning")):
        yield _said(Role.ASSISTANT, reasoning, "analysis")
    if message["content"] or not calls:
        yield _said(Role.ASSISTANT, message["content"], "commentary" if calls else "final")
    for call in calls:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False, separators=(",", ":"))
        said = _said(Role.ASSISTANT, arguments, "commentary").with_recipient(_FUNCTIONS + call["function"]["name"])
        yield said.with_content_type("<|constrain|>json")


def _turns(messages: Sequence[Message]) -> Iterator[harmony.Message]:
    called: dict[str | None, str] = {}
    answers = [at for at, one in enumerate(messages) if one["role"] == "assistant" and "tool_calls" not in one]
    for index, message in enumerate(messages):
        if message["role"] == "user":
            yield _said(Role.USER, message["content"])
        elif message["role"] == "system":
            yield harmony.Message.from_role_and_content(
                Role.DEVELOPER, harmony.DeveloperContent(instructions=message["content"])
            )
        elif message["role"] == "assistant":
            for call in message.get("tool_calls", []):
                called[None] = called[call.get("id")] = call["function"]["name"]
            yield from _assistant(message, bool(answers) and index <= answers[-1])
        elif message["role"] != "tool":
            raise InputError(f"the role {message['role']!r} is not supported for this model")
        elif name := called.get(message.get("tool_call_id")):
            yield _said(Role.TOOL, message["content"], "commentary", _FUNCTIONS + name).with_recipient("assistant")
        else:
            raise InputError("a tool's message answers no earlier call; check its tool_call_id")


def conversation_of(
    messages: Sequence[Message], tools: Sequence[Tool], variables: Mapping[str, Any]
) -> harmony.Conversation:
    """What OpenAI's clients call a system message is a developer's here. The first one also lists the tools."""
    turns = normalized(messages)
    developer = harmony.DeveloperContent(instructions=turns.pop(0)["content"] if turns[0]["role"] == "system" else None)
    functions = [tool["function"] for tool in tools]
    described = [
        harmony.ToolDescription.new(one["name"], one.get("description") or "", one.get("parameters"))
        for one in functions
    ]
    opening = [harmony.Message.from_role_and_content(Role.SYSTEM, _system(variables))]
    if developer.instructions or tools:
        developer = developer.with_function_tools(described) if tools else developer
        opening.append(harmony.Message.from_role_and_content(Role.DEVELOPER, developer))
    return harmony.Conversation(messages=[*opening, *_turns(turns)])


class HarmonyFormat:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.encoding = _load_encoding(tokenizer)
        self.stop_tokens: list[int] = self.encoding.stop_tokens_for_assistant_actions()
        self.end_marks: list[int] = self.encoding.stop_tokens()
        self.message_mark = tokenizer.id_of("<|message|>")

    def reply(self, most_calls: float) -> "HarmonyReply":
        return HarmonyReply(self, most_calls)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool], variables: Mapping[str, Any]) -> list[int]:
        """As tokens, so that a mark within a message stays text."""
        config = harmony.RenderConversationConfig(auto_drop_analysis=False)
        try:
            conversation = conversation_of(messages, tools, variables)
            if not variables.get("add_generation_prompt", True):
                return list(self.encoding.render_conversation(conversation, config))
            return list(self.encoding.render_conversation_for_completion(conversation, Role.ASSISTANT, config))
        except InputError:
            raise
        except (harmony.HarmonyError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"the Harmony format refuses these messages: {error}") from None


class HarmonyReply:
    """Takes an assistant's tokens apart by their channels. What is no valid call or message stays content."""

    def __init__(self, chat: HarmonyFormat, most_calls: float) -> None:
        self._chat, self._most_calls = chat, most_calls
        self._parser = harmony.StreamableParser(chat.encoding, Role.ASSISTANT, strict=False)
        self._unread: list[int] = []  # a header, or all since the parser gave up
        self._is_in_content = self._has_failed = False
        self._function: str | None = None
        self._arguments = ""
        self._calls = 0

    def __deepcopy__(self, _: object) -> "HarmonyReply":
        """Only replies that have not begun are copied, and the library's parser cannot be."""
        return HarmonyReply(self._chat, self._most_calls)

    def parse(self, output: Output) -> None:
        for token in output.token_ids:
            self._take(token, output)
        if output.finish_reason is None:
            return
        self._end_call(output)
        words = [token for token in self._unread if token < _ORDINARY_TOKENS]
        is_cut_header = output.finish_reason != "stop" and not self._has_failed and words != self._unread
        output.text += "" if is_cut_header else self._chat.encoding.decode(words)
        if self._calls and output.finish_reason == "stop":
            output.finish_reason = "tool_calls"

    def _take(self, token: int, output: Output) -> None:
        self._unread.append(token)
        if self._has_failed:
            return
        try:
            self._parser.process(token)
        except harmony.HarmonyError:
            self._has_failed = True
            return
        channel, recipient = self._parser.current_channel, self._parser.current_recipient or ""
        if token == self._chat.message_mark or token in self._chat.end_marks:
            self._is_in_content = token == self._chat.message_mark
        if not self._is_in_content:
            return self._end_call(output)
        self._unread = []
        text = self._parser.last_content_delta or ""
        if recipient.startswith(_FUNCTIONS):
            self._function = recipient.removeprefix(_FUNCTIONS)
            self._arguments += text
        elif channel == "analysis":
            output.reasoning += text
        else:
            output.text += text

    def _end_call(self, output: Output) -> None:
        function, arguments, self._function, self._arguments = self._function, self._arguments, None, ""
        if function is None:
            return
        try:
            is_valid = isinstance(json.loads(arguments), dict)
        except (ValueError, RecursionError):
            is_valid = False
        if not is_valid:
            output.text += arguments
            return
        self._calls += 1
        if self._calls <= self._most_calls:
            output.tool_calls.append(ToolCall(function, arguments))
