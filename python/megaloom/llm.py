import dataclasses
import functools
import math
import os
import queue
import sys
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from tqdm import tqdm
from typing_extensions import Self, Unpack

from megaloom import checkpoint, engine
from megaloom.c_api import Event
from megaloom.errors import InputError
from megaloom.options import Defaults, Options
from megaloom.output import Output
from megaloom.reply import ReplyParser
from megaloom.request import Request
from megaloom.template import ChatTemplate, Message, Tool
from megaloom.tokenizer import Tokenizer

if TYPE_CHECKING:
    from megaloom.harmony import HarmonyFormat

Name = str | os.PathLike[str]
Prompt = str | Sequence[int]


class LLM:
    """A language model, compiled and loaded. Any number of threads may use it, and their requests share its steps.

    `model` is a Hugging Face model id, a folder, or a bundle from `megaloom export`, which also needs the id or the
    folder of its `weights`. The other arguments are the flags of `megaloom serve`, with `knobs` for --set.
    """

    def __init__(
        self,
        model: Name,
        *,
        device: Literal["cuda", "emulator"] = "cuda",
        weights: Name | None = None,
        tokenizer: Name | None = None,
        random_weights: bool = False,
        quantize: Literal["fp8", "int4", "mxfp4", "nvfp4"] | None = None,
        kv_cache: Literal["bf16", "fp8"] = "bf16",
        knobs: Mapping[str, str | int] | None = None,
        db: Name | None = None,
        tp: int | None = None,
        devices: Sequence[int] = (),
        batch: int | None = None,
        context: int | None = None,
        chunk: int | None = None,
        kv_tokens: int | None = None,
        draft: Name | None = None,
        draft_tokens: int | None = None,
        draft_quantize: Literal["fp8", "int4", "mxfp4", "nvfp4"] | None = None,
    ) -> None:
        self.name = os.fspath(model)
        is_bundle = checkpoint.is_bundle(self.name)
        if is_bundle and (weights is None) != random_weights:
            raise InputError(f"{self.name} is a bundle, and needs either --weights or --random-weights")
        if weights is not None and not is_bundle:
            raise InputError(f"--weights is for a bundle, and {self.name} is none")
        settings = engine.Settings(
            model=os.fspath(weights or model),
            bundle=self.name if is_bundle else "",
            random_weights=random_weights,
            device=device,
            quantize=quantize or "",
            kv_cache=kv_cache,
            knobs={knob: str(value) for knob, value in (knobs or {}).items()},
            db=os.fspath(db or ""),
            devices=list(devices),
            tp=tp or 0,
            batch=batch or 0,
            context=context or 0,
            chunk=chunk or 0,
            kv_tokens=kv_tokens or 0,
            draft=os.fspath(draft or ""),
            draft_tokens=draft_tokens or 0,
            draft_quantize=draft_quantize or "",
        )
        settings = _downloaded(settings)
        folder = _folder_of(Path(settings.model))
        self._defaults = Defaults(folder)
        self.tokenizer: Tokenizer | None = None
        self._template: ChatTemplate | None = None
        if tokenizer is not None:
            name = os.fspath(tokenizer)
            folder = checkpoint.download_tokenizer(name) if checkpoint.is_hub_id(name) else Path(name)
        if folder is not None and (tokenizer is not None or (folder / "tokenizer.json").exists()):
            self.tokenizer = Tokenizer(folder)
            self._template = ChatTemplate(folder, self.tokenizer)
        self._harmony = _harmony_of(self.tokenizer)
        self.takes_reasoning_effort = self._harmony is not None

        self._is_slow = device == "emulator"
        self.engine = engine.Engine(settings)
        self._close = weakref.finalize(self, self.engine.close)
        # The first request allocates the serving loop's memory, so a model that is made is known to work.
        self.generate([0], max_tokens=1, temperature=0)

    def close(self) -> None:
        """Cancels what runs, and frees the GPU."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Output: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompt: Sequence[Prompt], **options: Unpack[Options]) -> list[Output]: ...
    def generate(self, prompt: Prompt | Sequence[Prompt], **options: Unpack[Options]) -> Output | list[Output]:
        """Continues a text or token ids. A list of prompts runs as a batch, and gives a list."""
        if is_one_prompt(prompt):
            return self._answers([self.prepare(cast(Prompt, prompt), options)])[0]
        return self._answers([self.prepare(cast(Prompt, one), options) for one in prompt])

    def chat(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Output:
        """The assistant's next message. Messages and tools have OpenAI's form."""
        return self._answers([self.prepare_chat(messages, options, tools, chat_template_kwargs)])[0]

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Iterator[Output]:
        """As `generate`, token by token. Dropping the iterator cancels the request."""
        return (part for _, part in self._run([self.prepare(prompt, options)], is_streamed=True))

    def stream_chat(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Output]:
        """As `chat`, token by token. Dropping the iterator cancels the request."""
        request = self.prepare_chat(messages, options, tools, chat_template_kwargs)
        return (part for _, part in self._run([request], is_streamed=True))

    # The rest is what the server shares.

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InputError(
                f"{self.name} has no tokenizer.json, so it takes only token ids; name a tokenizer with --tokenizer, or"
                " write one with transformers' save_pretrained"
            )
        return self.tokenizer

    def render(self, messages: Sequence[Message], tools: Sequence[Tool], variables: Mapping[str, Any] | None) -> str:
        tokenizer = self.require_tokenizer()
        if self._harmony is not None:
            return tokenizer.decode(self._harmony.render(messages, tools, variables or {}), skip_special_tokens=False)
        return cast(ChatTemplate, self._template).render(messages, tools, variables or {})

    def encode_chat(
        self, messages: Sequence[Message], tools: Sequence[Tool], variables: Mapping[str, Any], adds_special: bool
    ) -> list[int]:
        if self._harmony is not None:
            return self._harmony.render(messages, tools, variables)
        return self.require_tokenizer().encode(self.render(messages, tools, variables), adds_special)

    def prepare(self, prompt: Prompt, options: Mapping[str, Any]) -> Request:
        tokens = self.require_tokenizer().encode(prompt) if isinstance(prompt, str) else list(prompt)
        return Request(self.engine, self.tokenizer, tokens, self._defaults.under(options))

    def prepare_chat(
        self,
        messages: Sequence[Message],
        options: Mapping[str, Any],
        tools: Sequence[Tool] = (),
        variables: Mapping[str, Any] | None = None,
        most_calls: float = math.inf,
    ) -> Request:
        tokenizer, own = self.require_tokenizer(), self._defaults.under(options)
        if self._harmony is not None:
            if not own.get("ignore_eos"):
                own["stop_token_ids"] = [*own.get("stop_token_ids", []), *self._harmony.stop_tokens]
            prompt = self._harmony.render(messages, tools, variables or {})
            return Request(self.engine, tokenizer, prompt, own, self._harmony.reply(most_calls))
        text = self.render(messages, tools, variables)
        # Many fine-tunes end a turn with their tokenizer's end token, and leave it out of generation_config.json.
        end = tokenizer.id_of(tokenizer.special_tokens.get("eos_token", ""))
        if end is not None and not own.get("ignore_eos"):
            own["stop_token_ids"] = [*own.get("stop_token_ids", []), end]
        reply = ReplyParser(cast(ChatTemplate, self._template).source(bool(tools)), text, tools, most_calls)
        return Request(self.engine, tokenizer, tokenizer.encode(text, add_special_tokens=False), own, reply)

    def _answers(self, requests: list[Request]) -> list[Output]:
        parts: dict[Request, list[Output]] = {request: [] for request in requests}
        with closing(self._run(requests)) as arriving:
            for request, part in arriving:
                parts[request].append(part)
        return [Output.joined(own) for own in parts.values()]

    def _run(self, requests: list[Request], is_streamed: bool = False) -> Generator[tuple[Request, Output], None, None]:
        arrivals: queue.SimpleQueue[list[Event]] = queue.SimpleQueue()
        period = 1 if sys.stderr.isatty() else 10
        progress = tqdm(
            bar_format="megaloom: generating on the emulator: {n} tokens after {elapsed_s:.0f} s",
            delay=period,
            mininterval=period,
            miniters=0,
            leave=False,
            disable=not self._is_slow,
        )
        try:
            for request in requests:
                request.submit(arrivals.put)
            unfinished = {request.id: request for request in requests}
            while unfinished:
                for event in _next_events(arrivals):
                    if event.request not in unfinished:
                        continue
                    request = unfinished[event.request]
                    if (part := request.read(event)) is not None:
                        progress.close() if is_streamed else progress.update()  # a stream is its own progress
                        yield request, part
                    if request.is_finished:
                        del unfinished[event.request]
                progress.update(0)
        finally:
            progress.close()
            for request in requests:
                request.cancel()


def is_one_prompt(prompt: Prompt | Sequence[Prompt]) -> bool:
    return isinstance(prompt, str) or len(prompt) == 0 or not isinstance(prompt[0], Sequence)


def _harmony_of(tokenizer: Tokenizer | None) -> "HarmonyFormat | None":
    if tokenizer is None or tokenizer.id_of("<|channel|>") != 200005:
        return None
    from megaloom.harmony import HarmonyFormat  # here, so that other models start sooner

    return HarmonyFormat(tokenizer)


def _next_events(arrivals: "queue.SimpleQueue[list[Event]]") -> list[Event]:
    try:
        return arrivals.get(timeout=1)
    except queue.Empty:
        return []


def _downloaded(settings: engine.Settings) -> engine.Settings:
    if checkpoint.is_hub_id(settings.draft):
        settings = dataclasses.replace(settings, draft=str(checkpoint.download(settings.draft, lambda configs: None)))
    if not checkpoint.is_hub_id(settings.model):
        return settings
    if settings.random_weights:
        raise InputError(f"{settings.model} has weights of its own; drop --random-weights")
    with_model = functools.partial(dataclasses.replace, settings)
    folder = checkpoint.download(settings.model, lambda configs: engine.check(with_model(model=configs)))
    return with_model(model=str(folder))


def _folder_of(model: Path) -> Path | None:
    """A preset and a graph file have none."""
    if model.name == "config.json":
        return model.parent
    return model if (model / "config.json").is_file() else None
