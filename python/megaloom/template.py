"""A checkpoint's chat template, rendered in a sandbox with the names that transformers gives it."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from megaloom.checkpoint import read_json
from megaloom.errors import InputError
from megaloom.tokenizer import Tokenizer

Message = Mapping[str, Any]
Tool = Mapping[str, Any]


class _GenerationTag(jinja2.ext.Extension):
    """It marks the assistant's words for training, and prints them as they are."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _compiled(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes HTML
    environment.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))
    return environment.from_string(source)


def _text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    for part in content:
        if part["type"] != "text":
            raise InputError(f"content of the type {part['type']!r} is not supported; only text is")
    return "\n".join(part["text"] for part in content)


def _call_for_template(call: Mapping[str, Any]) -> dict[str, Any]:
    """OpenAI's clients send the arguments as JSON text, and templates expect an object."""
    arguments = call["function"].get("arguments") or {}
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {**call, "function": {**call["function"], "arguments": parsed}}


def _message_for_template(index: int, message: Message) -> dict[str, Any]:
    try:
        own = {key: value for key, value in message.items() if value is not None}
        own["role"] = {"developer": "system"}.get(message["role"], message["role"])
        own["content"] = _text_of(message.get("content"))
        if calls := own.pop("tool_calls", None):
            own["tool_calls"] = [_call_for_template(call) for call in calls]
        return own
    except KeyError as error:
        raise InputError(f"messages[{index}] lacks {error}") from None
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(f"messages[{index}]: {error}") from None


def normalized(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Each has its content as text, and the arguments of its calls as objects."""
    if not messages:
        raise InputError("messages is empty")
    return [_message_for_template(index, message) for index, message in enumerate(messages)]


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self._special_tokens = tokenizer.special_tokens
        stored = tokenizer.config.get("chat_template") or read_json(folder / "chat_template.json").get("chat_template")
        files = {"default": folder / "chat_template.jinja"}
        files |= {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
        self._sources = {name: path.read_text("utf-8") for name, path in files.items() if path.is_file()}
        if stored and not self._sources:
            named = stored if isinstance(stored, list) else [{"name": "default", "template": stored}]
            self._sources = {one["name"]: one["template"] for one in named}

    def source(self, has_tools: bool) -> str:
        name = "tool_use" if has_tools and "tool_use" in self._sources else "default"
        if name not in self._sources:
            raise InputError("this model has no chat template; complete a text with it, or use its instruct version")
        return self._sources[name]

    def render(self, messages: Sequence[Message], tools: Sequence[Tool], variables: Mapping[str, Any]) -> str:
        conversation, source = normalized(messages), self.source(bool(tools))
        given = {**self._special_tokens, "add_generation_prompt": True, "documents": None, **variables}
        try:
            return _compiled(source).render(given, messages=conversation, tools=list(tools) or None)
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"the chat template refuses these messages: {error}") from None
