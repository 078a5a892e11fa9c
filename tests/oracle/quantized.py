"""Rewrites a checkpoint in a published quantized format, beside a twin that holds the same weights in float32.

Only weights are quantized. The scales of activations are written because published files hold them, but the twin does
not use them. Matrices are [outputs, inputs] throughout.
"""
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import DynamicCache

Tensors = dict[str, Tensor]
Tile = tuple[int, int]  # the rows and columns that share a scale
Encoded = tuple[Tensors, Tensor]  # a module's tensors by suffix, and the matrix that they stand for

E4M3_MAX = 448.0
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
# The decoder's projections. Heads, embeddings, routers, small gates, vision towers and draft layers do not match.
LAYER = r"(?:model|model\.language_model|language_model\.model)\.layers\.(\d+)\..*"
PROJECTION = re.compile(LAYER + r"(_proj|_proj_with_mqa|in_proj_qkv|in_proj_z|\.w[123])")
# Engines fuse these, so each gets a size of its own: a scale taken from a neighbour is then far off.
GAINS = dict(q_proj=0.5, k_proj=2.0, gate_proj=1.6, up_proj=0.6, w1=1.6, w3=0.6)


@dataclass(frozen=True)
class Recipe:
    format: str
    group: int = 128  # inputs to a scale, in the integer formats; -1 for a whole row
    scale_dtype: torch.dtype | None = None  # instead of the format's usual one
    keep: str = ""  # a pattern for more modules to leave alone
    others: dict[str, "Recipe"] = field(default_factory=dict)  # by role, such as q_proj; only in compressed-tensors
    files: int = 1
    head: bool = False  # whether lm_head is quantized too
    cache_scales: bool = False  # in compressed-tensors; ModelOpt always has them
    like_autogptq: bool = False  # declared only in quantize_config.json, and with a bias of zeros for every module


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    twin: Path  # for transformers; the same folder, unless that is quantized
    has_fp8_cache: bool = False

    def flags(self) -> list[str]:
        return ["--kv-cache", "fp8"] if self.has_fp8_cache else []

    def new_cache(self) -> "PlainCache":
        return Fp8Cache(read_tensors(self.folder)) if self.has_fp8_cache else PlainCache()


class PlainCache(DynamicCache):
    """Keeps every position, even of a layer with a window."""

    stored_dtype = torch.bfloat16

    def scales(self, layer: int) -> list[float]:
        """What a layer's keys and its values are divided by to be stored."""
        return [1.0, 1.0]


class Fp8Cache(PlainCache):
    """Rounds keys, which have their rotary embedding by then, and values, before attention reads either."""

    stored_dtype = torch.float8_e4m3fn

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        matches = (re.fullmatch(LAYER + r"\.([kv])_scale", name) for name in tensors)
        self.known_scales = {(int(match[1]), match[2]): float(tensors[match[0]]) for match in matches if match}

    def scales(self, layer: int) -> list[float]:
        return [self.known_scales.get((layer, kind), 1.0) for kind in "kv"]

    def update(self, keys: Tensor, values: Tensor, layer: int, *more: Any, **named: Any) -> tuple[Tensor, Tensor]:
        def rounded(states: Tensor, scale: float) -> Tensor:
            codes = (states.float() / scale).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
            return (codes.float() * scale).to(states.dtype)

        return super().update(*map(rounded, (keys, values), self.scales(layer)), layer, *more, **named)


def read_tensors(folder: Path) -> Tensors:
    return {name: tensor for file in sorted(folder.glob("*.safetensors")) for name, tensor in load_file(file).items()}


def write_checkpoint(folder: Path, config: dict[str, Any], tensors: Tensors, files: int = 1) -> None:
    """Deals the tensors out in turn, so that with several files a matrix and its scales lie apart."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    shards = [f"model-{i + 1:05}-of-{files:05}.safetensors" if files > 1 else "model.safetensors" for i in range(files)]
    places = {name: shards[i % files] for i, name in enumerate(sorted(tensors))}
    for shard in shards:
        part = {name: tensors[name].contiguous() for name in places if places[name] == shard}
        save_file(part, folder / shard, metadata={"format": "pt"})
    if files > 1:
        index = dict(metadata=dict(total_size=sum(tensor.nbytes for tensor in tensors.values())), weight_map=places)
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def peaks(weight: Tensor, tile: Tile) -> Tensor:
    """The largest element of each tile; the last tiles may be cut short."""
    return torch.nn.functional.max_pool2d(weight[None], tile, ceil_mode=True)[0]


def spread(values: Tensor, tile: Tile, like: Tensor) -> Tensor:
    """Repeats each tile's value over its elements."""
    return values.float().repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[:like.shape[0], :like.shape[1]]


def uneven(weight: Tensor, tile: Tile) -> Tensor:
    """Makes the tiles differ up to fourfold, at the same overall size, so that a misplaced scale shows."""
    gains = spread(4 ** torch.rand_like(peaks(weight, tile)), tile, weight)
    return weight * gains / gains.square().mean().sqrt()


def pack_words(nibbles: Tensor) -> Tensor:
    """Eight neighbours of a row to an int32, the first in the lowest bits."""
    return (nibbles.long().unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)


def round_e4m3(weight: Tensor, tile: Tile, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the codes, the scales and the matrix that they stand for."""
    weight = uneven(weight, tile)
    scales = (peaks(weight.abs(), tile) / E4M3_MAX).to(dtype)
    steps = spread(scales, tile, weight)
    codes = (weight / steps).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * steps


def round_int4(weight: Tensor, group: int, dtype: torch.dtype, symmetric: bool,
               least_zero: int = 0) -> tuple[Tensor, ...]:
    """Returns the codes and the zero points, both from 0 to 15, the scales and the matrix that they stand for."""
    tile = (1, group if group > 0 else weight.shape[1])
    weight = uneven(weight, tile)
    if symmetric:
        scales = (peaks(weight.abs(), tile) / 7.5).to(dtype)
        zeros = torch.full(scales.shape, 8.0)
    else:
        # A few groups lie far off centre, so that the zero points take every value. Many would amplify rounding.
        sizes = peaks(weight.abs(), tile)
        weight = weight + spread(0.04 * sizes * torch.randn_like(sizes) ** 3, tile, weight)
        above, below = peaks(weight, tile).clamp(min=0), peaks(-weight, tile).clamp(min=0)
        scales = ((above + below) / 15).to(dtype)
        zeros = (below / scales.float()).round().clamp(least_zero, 15)
    steps, offsets = spread(scales, tile, weight), spread(zeros, tile, weight)
    codes = ((weight / steps).round() + offsets).clamp(0, 15)
    return codes, zeros, scales, (codes - offsets) * steps


def round_e2m1(weight: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two codes to a byte, the even column in the low nibble, and the matrix that they stand for."""
    sizes = torch.bucketize((weight / steps).abs().contiguous(), (E2M1[1:] + E2M1[:-1]) / 2)
    codes = (sizes + 8 * (weight < 0)).to(torch.uint8)
    return codes[:, 0::2] | codes[:, 1::2] << 4, E2M1[sizes] * weight.sign() * steps


def round_nvfp4(weight: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the bytes, the scales of the groups, the scale of those scales and the matrix that they stand for."""
    tile = (1, 16)
    weight = uneven(weight, tile)
    outer = weight.abs().max() / (6 * E4M3_MAX)
    scales = (peaks(weight.abs(), tile) / (6 * outer)).clamp(max=E4M3_MAX).to(torch.float8_e4m3fn)
    packed, twin = round_e2m1(weight, spread(scales, tile, weight) * outer)
    return packed, scales, outer, twin


def encode_fp8_block(weight: Tensor, recipe: Recipe) -> Encoded:
    codes, scales, twin = round_e4m3(weight, (128, 128), recipe.scale_dtype or torch.float32)
    return dict(weight=codes, weight_scale_inv=scales), twin


def encode_ct_fp8(weight: Tensor, recipe: Recipe) -> Encoded:
    rows = 1 if recipe.format == "ct-fp8-channel" else len(weight)
    codes, scales, twin = round_e4m3(weight, (rows, weight.shape[1]), recipe.scale_dtype or torch.bfloat16)
    if recipe.format == "ct-fp8-channel":
        return dict(weight=codes, weight_scale=scales), twin
    return dict(weight=codes, weight_scale=scales[0], input_scale=torch.tensor([0.05], dtype=scales.dtype)), twin


def encode_modelopt_fp8(weight: Tensor, recipe: Recipe) -> Encoded:
    codes, scales, twin = round_e4m3(weight, (len(weight), weight.shape[1]), torch.float32)
    return dict(weight=codes, weight_scale=scales[0, 0], input_scale=torch.tensor(0.05)), twin


def encode_ct_int4(weight: Tensor, recipe: Recipe) -> Encoded:
    symmetric = recipe.format == "ct-w4a16"
    codes, zeros, scales, twin = round_int4(weight, recipe.group, recipe.scale_dtype or torch.bfloat16, symmetric)
    stored = dict(weight_packed=pack_words(codes), weight_scale=scales, weight_shape=torch.tensor(weight.shape))
    return stored if symmetric else stored | dict(weight_zero_point=pack_words(zeros.T).T), twin


def encode_awq(weight: Tensor, recipe: Recipe) -> Encoded:
    codes, zeros, scales, twin = round_int4(weight, recipe.group, recipe.scale_dtype or torch.float16, symmetric=False)
    order = torch.arange(len(weight)).view(-1, 8)[:, AWQ_ORDER].flatten()
    return dict(qweight=pack_words(codes[order].T), qzeros=pack_words(zeros[order].T), scales=scales.T), twin


def encode_gptq(weight: Tensor, recipe: Recipe) -> Encoded:
    # Version 1 stores each zero point less one, and so has none of 0.
    shift = 0 if recipe.format == "gptq-v2-asym" else 1
    dtype, symmetric = recipe.scale_dtype or torch.float16, recipe.format == "gptq"
    codes, zeros, scales, twin = round_int4(weight, recipe.group, dtype, symmetric, least_zero=shift)
    groups = torch.arange(weight.shape[1], dtype=torch.int32) // (recipe.group if recipe.group > 0 else weight.shape[1])
    return dict(qweight=pack_words(codes).T, qzeros=pack_words(zeros.T - shift), scales=scales.T, g_idx=groups), twin


def encode_ct_nvfp4(weight: Tensor, recipe: Recipe) -> Encoded:
    packed, scales, outer, twin = round_nvfp4(weight)
    return dict(weight_packed=packed, weight_scale=scales, weight_global_scale=1 / outer[None],
                input_global_scale=torch.tensor([120.0])), twin


def encode_modelopt_nvfp4(weight: Tensor, recipe: Recipe) -> Encoded:
    packed, scales, outer, twin = round_nvfp4(weight)
    return dict(weight=packed, weight_scale=scales, weight_scale_2=outer, input_scale=torch.tensor(0.008)), twin


def encode_ct_mxfp4(weight: Tensor, recipe: Recipe) -> Encoded:
    tile = (1, 32)
    weight = uneven(weight, tile)
    exponents = (peaks(weight.abs(), tile) / 6).log2().round()
    packed, twin = round_e2m1(weight, spread(exponents.exp2(), tile, weight))
    return dict(weight_packed=packed, weight_scale=(exponents + 127).to(torch.uint8)), twin


def encode_mxfp4_experts(experts: Tensor, recipe: Recipe) -> Encoded:
    """gpt-oss keeps its experts as [experts, inputs, outputs] in bfloat16, but transposed in MXFP4."""
    count, inputs, outputs = experts.shape
    stored, twin = encode_ct_mxfp4(experts.mT.flatten(0, 1), recipe)
    parts = dict(blocks=stored["weight_packed"].reshape(count, outputs, -1, 16),
                 scales=stored["weight_scale"].reshape(count, outputs, -1))
    return parts, twin.reshape(count, outputs, inputs).mT


ENCODERS: dict[str, Callable[[Tensor, Recipe], Encoded]] = {
    "fp8-block": encode_fp8_block, "ct-fp8-channel": encode_ct_fp8, "ct-fp8-tensor": encode_ct_fp8,
    "ct-w4a16": encode_ct_int4, "ct-w4a16-asym": encode_ct_int4, "ct-nvfp4": encode_ct_nvfp4,
    "ct-mxfp4": encode_ct_mxfp4, "awq": encode_awq, "gptq": encode_gptq, "gptq-asym": encode_gptq,
    "gptq-v2-asym": encode_gptq, "modelopt-fp8": encode_modelopt_fp8, "modelopt-nvfp4": encode_modelopt_nvfp4,
}


def scheme(bits: int, kind: str, strategy: str, **more: Any) -> dict[str, Any]:
    return dict(num_bits=bits, type=kind, strategy=strategy, symmetric=True, dynamic=False, group_size=None,
                block_structure=None, actorder=None) | more


def declare_config_group(recipe: Recipe, targets: list[str]) -> dict[str, Any]:
    int4 = scheme(4, "int", "group", group_size=recipe.group) if recipe.group > 0 else scheme(4, "int", "channel")
    layout, weights, inputs = {
        "ct-fp8-channel": ("float-quantized", scheme(8, "float", "channel"), scheme(8, "float", "token", dynamic=True)),
        "ct-fp8-tensor": ("float-quantized", scheme(8, "float", "tensor"), scheme(8, "float", "tensor")),
        "ct-w4a16": ("pack-quantized", int4 | dict(actorder="static" if recipe.group > 0 else None), None),
        "ct-w4a16-asym": ("pack-quantized", int4 | dict(symmetric=False), None),
        "ct-nvfp4": ("nvfp4-pack-quantized", scheme(4, "float", "tensor_group", group_size=16),
                     scheme(4, "float", "tensor_group", group_size=16, dynamic="local")),
        "ct-mxfp4": ("mxfp4-pack-quantized", scheme(4, "float", "group", group_size=32, scale_dtype="torch.uint8"),
                     None),
    }[recipe.format]
    return dict(format=layout, targets=targets, weights=weights, input_activations=inputs, output_activations=None)


def declare_compressed_tensors(recipe: Recipe, ignored: list[str]) -> dict[str, Any]:
    groups = [declare_config_group(recipe, ["Linear"])]
    groups += [declare_config_group(other, [f"re:.*{role}$"]) for role, other in recipe.others.items()]
    return dict(quant_method="compressed-tensors", format="mixed-precision" if recipe.others else groups[0]["format"],
                config_groups={f"group_{index}": group for index, group in enumerate(groups)}, ignore=ignored,
                kv_cache_scheme=scheme(8, "float", "tensor") if recipe.cache_scales else None,
                quantization_status="compressed", sparsity_config={}, transform_config={})


def declare(recipe: Recipe, ignored: list[str]) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Returns the quantization_config of config.json, where there is one, and any side files by their names."""
    producer = dict(name="modelopt", version="0.37.0")
    side = dict(quant_algo="FP8", kv_cache_quant_algo="FP8", exclude_modules=ignored)
    match recipe.format:
        case "fp8-block":
            return dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic", weight_block_size=[128, 128],
                        modules_to_not_convert=ignored), {}
        case "awq":
            return dict(quant_method="awq", version="gemm", bits=4, group_size=recipe.group, zero_point=True,
                        modules_to_not_convert=[name for name in ignored if name != "lm_head"] or None), {}
        case "gptq" | "gptq-asym" | "gptq-v2-asym":
            settings = dict(bits=4, group_size=recipe.group, sym=recipe.format == "gptq", desc_act=False,
                            damp_percent=0.01, true_sequential=True)
            settings |= dict(checkpoint_format="gptq_v2") if recipe.format == "gptq-v2-asym" else {}
            settings |= dict(lm_head=True) if recipe.head else {}
            if recipe.like_autogptq:
                return None, {"quantize_config.json": settings}
            return dict(quant_method="gptq") | settings, {}
        case "mxfp4":
            return dict(quant_method="mxfp4", modules_to_not_convert=[
                "model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]), {}
        case "modelopt-fp8":
            return None, {"hf_quant_config.json": dict(producer=producer, quantization=side)}
        case "modelopt-nvfp4":
            fp4 = dict(dynamic=False, num_bits=4, type="float", group_size=16)
            inline = dict(quant_method="modelopt", quant_algo="NVFP4", producer=producer, ignore=ignored,
                          config_groups=dict(group_0=dict(targets=["Linear"], weights=fp4, input_activations=fp4)),
                          kv_cache_scheme=dict(dynamic=False, num_bits=8, type="float"))
            side |= dict(quant_algo="NVFP4", group_size=16)
            return inline, {"hf_quant_config.json": dict(producer=producer, quantization=side)}
    return declare_compressed_tensors(recipe, ignored), {}


def cache_scale(module: str, gain: Tensor, recipe: Recipe) -> Tensors:
    """Of k_proj or v_proj. It saturates the largest values, so that a scale that is dropped or misplaced shows."""
    attention, _, role = module.rpartition(".")
    scale = gain * torch.empty(()).uniform_(0.8, 2.0) / E4M3_MAX
    if recipe.format.startswith("modelopt"):
        return {f"{module}.{role[0]}_scale": scale}
    return {f"{attention}.{role[0]}_scale": scale[None].bfloat16()} if recipe.cache_scales else {}


def quantize(source: Path, target: Path, twin: Path, recipe: Recipe) -> None:
    """Writes `target` and its `twin`. Their weights are random variations on those of `source`, not close to them."""
    stored: Tensors = {}
    exact = read_tensors(source)
    ignored = [] if recipe.head else ["lm_head"]
    for name, tensor in sorted(exact.items()):
        module = name.removesuffix(".weight")
        role = module.rpartition(".")[2]
        is_chosen = recipe.head if module == "lm_head" else PROJECTION.fullmatch(module)
        gain = GAINS.get(role, 1.0) * torch.empty(()).uniform_(0.8, 1.2)  # layers and experts differ too
        if role in ("k_proj", "v_proj"):
            stored |= cache_scale(module, gain, recipe)
        if is_chosen and recipe.format == "mxfp4" and tensor.dim() == 3:
            parts, exact[name] = encode_mxfp4_experts(tensor.float(), recipe)
            stored |= {f"{module}_{suffix}": part for suffix, part in parts.items()}
        elif is_chosen and recipe.format != "mxfp4" and not (recipe.keep and re.search(recipe.keep, module)):
            own = recipe.others.get(role, recipe)
            parts, exact[name] = ENCODERS[own.format](tensor.float() * gain, own)
            if recipe.like_autogptq and f"{module}.bias" not in exact:
                parts["bias"] = torch.zeros(len(tensor), dtype=torch.float16)
            stored |= {f"{module}.{suffix}": part for suffix, part in parts.items()}
        else:
            stored[name] = tensor
            if tensor.dim() == 2 and module != "lm_head" and "embed" not in role:
                ignored.append(module)

    config = json.loads((source / "config.json").read_text())
    inline, side_files = declare(recipe, ignored)
    write_checkpoint(twin, config, exact)
    write_checkpoint(target, config | (dict(quantization_config=inline) if inline else {}), stored, recipe.files)
    for name, contents in side_files.items():
        (target / name).write_text(json.dumps(contents, indent=2))
