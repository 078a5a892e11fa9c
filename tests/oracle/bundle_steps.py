"""A bundle's single steps against transformers: after its own prefill, and over other engines' caches."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig

from bundles import Finding, error_of
from families import LINEAR, model_class
from quantized import Checkpoint, read_tensors

PROMPT, NEW = 70, 4  # the prompt crosses a page

Pair = tuple[torch.Tensor, torch.Tensor]
Step = Callable[[], torch.Tensor]


# Each stores keys and values of [pages, tokens, heads, dim] as an engine does, and returns the views that bind them.


def own_layout(keys: torch.Tensor, values: torch.Tensor) -> Pair:
    return keys.transpose(1, 2).contiguous(), values.transpose(1, 2).contiguous()


def vllm_layout(keys: torch.Tensor, values: torch.Tensor) -> Pair:
    cache, dim = torch.cat([keys, values], -1).transpose(1, 2), keys.shape[-1]
    return cache[..., :dim], cache[..., dim:]


def sglang_layout(keys: torch.Tensor, values: torch.Tensor) -> Pair:
    return keys.flatten(0, 1)[:, :, None], values.flatten(0, 1)[:, :, None]


def flashinfer_layout(keys: torch.Tensor, values: torch.Tensor) -> Pair:
    cache = torch.stack([keys, values], 1)
    return cache[:, 0].transpose(1, 2), cache[:, 1].transpose(1, 2)


LAYOUTS = {"Megaloom": own_layout, "vLLM": vllm_layout, "SGLang": sglang_layout, "FlashInfer": flashinfer_layout}


class Margins(TorchFunctionMode):
    """Notes how far each router's last choice lies ahead of the next expert, for the tokens that are compared."""

    def __init__(self) -> None:
        super().__init__()
        self.least = math.inf

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        if function in (torch.topk, torch.Tensor.topk):
            scores, chosen = arguments[0][PROMPT - 1 :].sort(descending=True).values, result[0].shape[-1]
            if scores.dim() == 2 and chosen < scores.shape[1]:
                margins = (scores[:, chosen - 1] - scores[:, chosen]) / scores.std(1)
                self.least = min(self.least, float(margins.min()))
        return result


class Reference:
    """transformers in float32, and in bfloat16, whose own error sets the tolerances."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.checkpoint, self.new_cache = checkpoint.folder, checkpoint.new_cache
        self._has_fp8_cache = checkpoint.has_fp8_cache
        config = AutoConfig.from_pretrained(checkpoint.twin)
        self.config = config.get_text_config()
        self.exact, self.rounded = (
            model_class(config).from_pretrained(checkpoint.twin, dtype=dtype).to(device)
            for dtype in (torch.float32, torch.bfloat16)
        )
        self.state_dict = self.rounded.state_dict()
        if checkpoint.twin != checkpoint.folder:
            self.state_dict = {name: tensor.to(device) for name, tensor in read_tensors(checkpoint.folder).items()}
        self.is_recurrent = LINEAR in (getattr(self.config, "layer_types", None) or ())
        self.has_experts = self._margin(torch.zeros(PROMPT, dtype=torch.long)) < math.inf
        # A near-tie in a router flips an expert in any 16-bit run, so a mixture gets the draw farthest from one.
        draws = torch.randint(self.config.vocab_size, (128, PROMPT + NEW), generator=torch.manual_seed(0))
        self.tokens = (max(draws, key=self._margin) if self.has_experts else draws[0]).to(device)
        self.logits, rounded = (logits[PROMPT - 1 :] for logits in self.logits_of(self.tokens))
        self.allowed = 2 * error_of(rounded, self.logits)

    def logits_of(self, tokens: torch.Tensor) -> Pair:
        """At every position, exact and rounded."""
        exact, rounded = (
            model(tokens[None].to(model.device), past_key_values=self.new_cache() if self._has_fp8_cache else None)
            for model in (self.exact, self.rounded)
        )
        return exact.logits[0], rounded.logits[0]

    @functools.cached_property
    def caches(self) -> Pair:
        """Exact and rounded, as [layers, 2, positions, heads, dim]."""
        exact, rounded = (
            torch.stack([torch.cat([layer.keys, layer.values]) for layer in output.past_key_values.layers])
            for model in (self.exact, self.rounded)
            for output in [model(self.tokens[None], use_cache=True, past_key_values=self.new_cache())]
        )
        return exact.transpose(2, 3), rounded.transpose(2, 3)

    def _margin(self, tokens: torch.Tensor) -> float:
        with Margins() as margins:
            self.exact(tokens[None].to(self.exact.device))
        return margins.least


def decode(model: Any, step: Step, tokens: torch.Tensor) -> torch.Tensor:
    rows = []
    for position in range(PROMPT, PROMPT + NEW):
        for buffers in model.ranks:
            buffers.token_ids[0], buffers.positions[0], buffers.sequence_ids[0] = tokens[position], position, 0
        rows.append(step()[0].clone())
    model.check()
    return torch.stack(rows)


def captured(model: Any) -> Step:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = model.step(1)
    return lambda: (graph.replay(), logits)[1]


def check_cache_layout(wrapper: ModuleType, reference: Reference, engine: str) -> Iterator[Finding]:
    """transformers fills shuffled pages with the prompt. Every other slot is NaN, and must be neither read nor lost."""
    page_tokens, places = wrapper.info().page_tokens, wrapper.devices()
    pages = torch.randperm(2 * math.ceil((PROMPT + NEW) / page_tokens), generator=torch.manual_seed(0))
    positions = torch.arange(PROMPT + NEW)
    slots = pages[positions // page_tokens] * page_tokens + positions % page_tokens
    rounding, (exact_cache, rounded_cache) = reference.new_cache(), reference.caches
    scales = torch.tensor([rounding.scales(layer) for layer in range(len(exact_cache))])
    scales = scales[:, :, None, None, None].to(exact_cache.device)
    # bfloat16 holds every FP8 value, and PyTorch has few operators for those.
    given = (rounded_cache / scales).to(rounding.stored_dtype).bfloat16()

    def bind(share: torch.Tensor, place: torch.device) -> Any:
        stored = share.new_full((len(share), 2, len(pages) * page_tokens, *share.shape[3:]), math.nan)
        stored[:, :, slots[:PROMPT]] = share[:, :, :PROMPT]
        paged = stored.unflatten(2, (-1, page_tokens))
        layers = [[one.to(place, rounding.stored_dtype, copy=True) for one in layer] for layer in paged]
        keys, values = zip(*(LAYOUTS[engine](*layer) for layer in layers), strict=True)
        page_table = pages[None].to(place, torch.int32)
        return dataclasses.replace(
            wrapper.Buffers.allocate(1, 1, place), keys=keys, values=values, page_table=page_table
        )

    model = wrapper.Model(list(map(bind, given.chunk(len(places), 3), places)))
    model.load_state_dict(reference.state_dict)
    logits = decode(model, lambda: model.step(1), reference.tokens)
    subject = f"after transformers' prefill, in {engine}'s layout"
    yield Finding.of_error(f"logits {subject}", error_of(logits, reference.logits[1:]), reference.allowed)

    shares = [torch.stack(rank.pools()).to(logits.device, torch.bfloat16) for rank in model.ranks]
    cache = torch.cat(shares, 2).transpose(2, 3).flatten(1, 2).unflatten(0, (-1, 2))
    expected = exact_cache[:, :, PROMPT:]
    allowed = 2 * error_of(rounded_cache[:, :, PROMPT:], expected)
    added = cache[:, :, slots[PROMPT:]] * scales
    yield Finding.of_error("  the keys and values added", error_of(added, expected), allowed)
    written = int((~cache.isnan()).movedim(2, 0).flatten(1).any(1).sum())
    kept = torch.equal(cache[:, :, slots[:PROMPT]], given[:, :, :PROMPT])
    yield Finding(
        kept and written == len(slots), f"  {written} slots hold {len(slots)} positions, the prompt's as given"
    )

    torch.compiler.reset()
    others = {"torch.compile": torch.compile(lambda: model.step(1), fullgraph=True)}
    if logits.is_cuda and model.info.gpus == 1:
        others["a CUDA graph"] = captured(model)
    for name, step in others.items():
        yield Finding.of_error(f"  through {name}", error_of(decode(model, step, reference.tokens), logits), 0)


def allocate_model(wrapper: ModuleType, checkpoint: Path, sequences: int, context: int) -> Any:
    model = wrapper.Model([wrapper.Buffers.allocate(sequences, context, place) for place in wrapper.devices()])
    model.load_safetensors(checkpoint)
    return model


def check_prefill(wrapper: ModuleType, reference: Reference) -> Iterator[Finding]:
    model = allocate_model(wrapper, reference.checkpoint, 1, PROMPT + NEW)
    for buffers in model.ranks:
        buffers.page_table.copy_(buffers.page_table.flip(1))
    prompt = reference.tokens[:PROMPT].tolist()
    row = model.prefill(prompt)
    prefilled = model.buffers.logits[row, : model.info.vocabulary].clone()
    logits = torch.cat([prefilled[None], decode(model, lambda: model.step(1), reference.tokens)])
    yield Finding.of_error("logits after its own prefill", error_of(logits, reference.logits), reference.allowed)

    streamed: list[int] = []
    [generated] = model.generate([prompt], 3, ignore_eos=True, on_token=lambda _, token: streamed.append(token))
    best = int(prefilled.argmax())
    yield Finding(
        generated == streamed and len(generated) == 3 and generated[0] == best,
        f"generate returns {generated} and streams {streamed}; the best token after prefill is {best}",
    )


def refusal_of(subject: str, cause: str, attempt: Callable[[], object]) -> Finding:
    try:
        attempt()
    except ValueError as error:
        return Finding(cause in str(error), f"{subject} is refused: {error}")
    return Finding(False, f"{subject} is accepted")


def check_refused_tensors(wrapper: ModuleType, reference: Reference) -> Iterator[Finding]:
    ranks = [wrapper.Buffers.allocate(1, 1, place) for place in wrapper.devices()]
    wanted = reference.new_cache().stored_dtype
    other = torch.float8_e4m3fn if wanted == torch.bfloat16 else torch.bfloat16
    mistyped = [dataclasses.replace(rank, keys=[keys.to(other) for keys in rank.keys]) for rank in ranks]
    yield refusal_of(f"a cache of {other}", f"must be {wanted}", lambda: wrapper.Model(mistyped))

    model, name = wrapper.Model(ranks), "model.layers.0.self_attn.o_proj.g_idx"
    groups = torch.arange(256, dtype=torch.int32, device=reference.tokens.device) // 128
    model.load_state_dict(reference.state_dict | {name: groups})
    reordered = reference.state_dict | {name: groups.roll(1)}
    yield refusal_of("only a g_idx that reorders", name, lambda: model.load_state_dict(reordered))


def check_other_config(wrapper: ModuleType, reference: Reference, folder: Path) -> Iterator[Finding]:
    """The same weights, under a config that differs in one key."""
    folder.mkdir()
    for path in reference.checkpoint.resolve().iterdir():
        if path.name != "config.json":
            (folder / path.name).symlink_to(path)
    config = json.loads((reference.checkpoint / "config.json").read_text())
    theta = reference.exact.config.rope_parameters["rope_theta"]
    (config.get("rope_parameters") or config)["rope_theta"] = 2 * theta
    (folder / "config.json").write_text(json.dumps(config))
    try:
        allocate_model(wrapper, folder, 1, 1)
    except wrapper.BundleError as error:
        yield Finding(error.status == 1 and "rope_theta" in str(error), f"another rope_theta is refused: {error}")
    else:
        yield Finding(False, "another rope_theta is accepted")
