"""The settings of one request: their limits, their defaults, and their form for the engine."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from megaloom import c_api
from megaloom.checkpoint import read_json
from megaloom.errors import InputError

Count = Annotated[int, Field(ge=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
StopString = Annotated[str, Field(max_length=256)]

# What transformers applies only when it samples, with the value that turns it off.
_LACKING_DEFAULTS = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}


@with_config(ConfigDict(extra="forbid"))
class Options(TypedDict, total=False):
    max_tokens: Count
    temperature: Annotated[float, Field(ge=0, le=1000)]
    top_k: Annotated[int, Field(ge=-1, lt=2**31)]
    top_p: Annotated[float, Field(gt=0, le=1)]
    min_p: Share
    repetition_penalty: Annotated[float, Field(ge=1e-3, le=1000)]
    presence_penalty: Penalty
    frequency_penalty: Penalty
    logit_bias: Annotated[dict[Count, Bias], Field(max_length=1024, fail_fast=True)]
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)]
    stop: StopString | Annotated[list[StopString], Field(max_length=64, fail_fast=True)]
    stop_token_ids: Annotated[list[Count], Field(max_length=64, fail_fast=True)]
    include_stop_str_in_output: bool
    ignore_eos: bool
    skip_special_tokens: bool
    logprobs: Annotated[int, Field(ge=0, le=c_api.MAX_TOP_LOGPROBS)]  # how many alternatives come with each
    prompt_logprobs: bool
    skip_prefix_cache: bool


Checked = TypeVar("Checked")
_OPTIONS: TypeAdapter[Options] = TypeAdapter(Options)


def validated(kind: TypeAdapter[Checked], given: Mapping[str, Any]) -> Checked:
    """A value of None counts as absent. The message names the field, and never quotes its value."""
    try:
        return kind.validate_python({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        fault = max(error.errors(include_input=False)[:8], key=lambda one: not one["type"].endswith("_type"))
        path = [str(step) for step in fault["loc"] if isinstance(step, int) or step.isidentifier()]
        raise InputError(f"{'.'.join(path)}: {fault['msg']}") from None


class Defaults:
    """A checkpoint's generation_config.json. The engine itself applies its stop tokens and its repetition penalty."""

    def __init__(self, folder: Path | None) -> None:
        config = read_json(folder / "generation_config.json") if folder else {}
        stored = {name: config.get(name) for name in ("temperature", "top_k", "top_p", "min_p")}
        samples = config.get("do_sample", stored["temperature"] is not None)
        if not samples or stored["temperature"] is None:
            stored["temperature"] = 1 if samples else 0
        try:
            self._options = validated(_OPTIONS, stored | {"max_tokens": config.get("max_new_tokens")})
        except InputError as error:
            raise InputError(f"{folder}/generation_config.json: {error}") from None
        self._lacking = [name for name, off in _LACKING_DEFAULTS.items() if config.get(name) not in (None, off)]

    def under(self, given: Mapping[str, Any]) -> Options:
        options = self._options | validated(_OPTIONS, given)
        if self._lacking and options["temperature"] > 0:
            raise InputError(
                f"generation_config.json sets {self._lacking[0]}, which is not supported; remove it, or use a"
                " temperature of 0"
            )
        return options


def submission_of(prompt: Sequence[int], options: Options, context: int) -> c_api.Submission:
    """Without `max_tokens`, a request may fill the context."""
    room = context - len(prompt) + 1  # the last new token takes no position
    if not prompt:
        raise InputError("the prompt is empty")
    new_tokens = max(options.get("max_tokens", room), 1)
    if new_tokens > room:
        raise InputError(
            f"the maximum context length is {context} tokens, and this request needs {len(prompt)} for its prompt and"
            f" {new_tokens} for its answer; shorten the prompt or lower max_tokens"
        )
    sampling = c_api.Sampling(
        temperature=options["temperature"],
        top_k=max(options.get("top_k", 0), 0),
        top_p=max(options.get("top_p", 1), 1e-30),  # it must not round to 0, which the engine takes for 1
        seed=options.get("seed", random.getrandbits(64)) % 2**64,
    )
    try:
        return c_api.submission(
            prompt,
            new_tokens,
            sampling,
            ignore_eos=options.get("ignore_eos", False),
            stop_tokens=options.get("stop_token_ids", ()),
            min_p=options.get("min_p", 0),
            repetition_penalty=options.get("repetition_penalty"),
            presence_penalty=options.get("presence_penalty", 0),
            frequency_penalty=options.get("frequency_penalty", 0),
            logit_bias=options.get("logit_bias"),
            logprobs="logprobs" in options,
            prompt_logprobs=options.get("prompt_logprobs", False),
            top_logprobs=options.get("logprobs", 0),
            skip_prefix_cache=options.get("skip_prefix_cache", False),
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"a prompt is text or token ids: {error}") from None
