"""What a client may send. An unknown field is ignored, and a known one that we lack is refused."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, StrictInt, TypeAdapter
from typing_extensions import NotRequired, Required, TypedDict

from megaloom.errors import InputError
from megaloom.options import Options

Item = TypeVar("Item")
Many = Annotated[list[Item], Field(fail_fast=True)]  # or a long list would make as many errors
Tokens = Many[Annotated[StrictInt, Field(ge=0, lt=2**31)]]


def _harmless(values: tuple[Any, ...], names: str) -> dict[str, tuple[Any, ...]]:
    return dict.fromkeys(names.split(), values)


# Of OpenAI, vLLM, SGLang and llama.cpp, each with the values at which it changes nothing.
_LACKING = {
    "response_format": ({"type": "text"},),
    "tool_choice": ("auto", "none"),
    "function_call": ("none",),
    "modalities": (["text"],),
    "best_of": (1,),
    **_harmless((1,), "length_penalty typical_p tfs_z repeat_penalty num_beams"),
    **_harmless((0,), "min_tokens top_a mirostat no_repeat_ngram_size dry_multiplier xtc_probability"),
    **_harmless((False,), "use_beam_search continue_final_message no_stop_trim return_tokens_as_token_ids"),
    **_harmless(("", [], {}), "suffix functions audio web_search_options documents chat_template prompt_embeds"),
    **_harmless(("", [], {}), "bad_words allowed_token_ids logits_processors custom_logit_processor stop_regex"),
    **_harmless((), "grammar json_schema regex ebnf structured_outputs structural_tag lora_path"),
    **_harmless((), "guided_json guided_regex guided_choice guided_grammar truncate_prompt_tokens prompt_logprobs"),
    **_harmless((), "reasoning_effort reasoning verbosity thinking_token_budget"),
}


class StreamOptions(TypedDict, total=False):
    include_usage: bool | None
    continuous_usage_stats: bool | None


class Body(TypedDict, total=False):
    model: str
    n: Annotated[int, Field(ge=1, le=128)]
    stream: bool
    stream_options: StreamOptions
    return_token_ids: bool
    add_special_tokens: bool
    echo: bool


class CompletionBody(Body, total=False):
    prompt: Required[str | Tokens | Many[str] | Many[Tokens]]


class Function(TypedDict):
    name: str
    strict: NotRequired[bool | None]


class ToolShape(TypedDict):
    type: Literal["function"]
    function: Function


class Conversation(TypedDict, total=False):
    messages: Many[dict[str, Any]]
    tools: Many[ToolShape]
    chat_template_kwargs: dict[str, Any]
    add_generation_prompt: bool
    reasoning_effort: str


class ChatBody(Body, Conversation, total=False):
    parallel_tool_calls: bool
    logprobs: bool
    top_logprobs: Annotated[int, Field(ge=0, le=20)]


class TokenizeBody(Body, Conversation, total=False):
    prompt: str


class DetokenizeBody(Body):
    tokens: Tokens


COMPLETION: TypeAdapter[CompletionBody] = TypeAdapter(CompletionBody)
CHAT: TypeAdapter[ChatBody] = TypeAdapter(ChatBody)
TOKENIZE: TypeAdapter[TokenizeBody] = TypeAdapter(TokenizeBody)
DETOKENIZE: TypeAdapter[DetokenizeBody] = TypeAdapter(DetokenizeBody)


def options_of(given: Mapping[str, Any], takes_effort: bool = False) -> dict[str, Any]:
    """The fields that the library takes under the same name. It checks their values."""
    for name, harmless in _LACKING.items():
        if name == "reasoning_effort" and takes_effort:
            continue
        if given.get(name) is not None and given[name] not in harmless:
            allowed = " or ".join(repr(value) for value in harmless if value)
            raise InputError(f"{name} is not supported" + (f", except as {allowed}" if allowed else ""))
    options = {name: given[name] for name in Options.__annotations__ if given.get(name) is not None}
    if given.get("max_completion_tokens") is not None:
        options["max_tokens"] = given["max_completion_tokens"]
    if given.get("cache_salt"):  # it asks not to share a prefix with other users
        options["skip_prefix_cache"] = True
    return options


def conversation_of(body: Conversation, given: Mapping[str, Any]) -> tuple[list[Any], list[Any], dict[str, Any]]:
    """The messages, the tools as they were sent, and the template's other variables."""
    if "messages" not in body:
        raise InputError("messages: Field required")
    if any(tool["function"].get("strict") for tool in body.get("tools", [])):
        raise InputError("strict tools are not supported, since nothing constrains the model to their schema")
    tools = given["tools"] if "tools" in body and given.get("tool_choice") != "none" else []
    variables: dict[str, Any] = {"add_generation_prompt": body.get("add_generation_prompt", True)}
    if "reasoning_effort" in body:
        variables["reasoning_effort"] = body["reasoning_effort"]
    return body["messages"], tools, variables | body.get("chat_template_kwargs", {})
