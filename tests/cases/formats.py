"""Quantized checkpoints that are broken or unsupported, `--quantize`, and lossless packing."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from harness import Group, Trial, edit_json, require
from with_torch import prepare

sys.path.append(str(Path(__file__).resolve().parents[1] / "oracle"))

from hf_parity import LLAMA, step_errors, write_case  # noqa: E402
from quantized import Recipe, Tensors, scheme  # noqa: E402

GROUP = Group(prepare)
case = GROUP.case

MODEL = "checkpoint"
# Of the last layer, and fused with others, so that a reader must look at every part of every layer.
K_PROJ, UP_PROJ = "model.layers.1.self_attn.k_proj", "model.layers.1.mlp.up_proj"
DOWN_PROJ = "model.layers.1.mlp.down_proj"
PROMPT = "5,17,200,33,41,7,99,120,64,3,18,250"


def write(trial: Trial, recipe: Recipe | None = None, **settings: Any) -> None:
    write_case(LLAMA | settings | (dict(_quantize=recipe) if recipe else {}), trial.scratch, "cpu")


def edit_tensors(trial: Trial, change: Callable[[Tensors], object]) -> None:
    path = trial.scratch / MODEL / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})


def edit_config(trial: Trial, change: Callable[[dict[str, Any]], object]) -> None:
    edit_json(trial.scratch / MODEL / "config.json", change)


def declare(trial: Trial, **keys: Any) -> None:
    edit_config(trial, lambda config: config.setdefault("quantization_config", {}).update(keys))


def declare_weights(trial: Trial, **keys: Any) -> None:
    """In compressed-tensors' scheme."""
    edit_config(trial, lambda config: config["quantization_config"]["config_groups"]["group_0"]["weights"].update(keys))


def expect_refusal(trial: Trial, *causes: str, flags: tuple[str, ...] = ("--device", "reference")) -> None:
    """With one line, after any notices, that names one of the causes."""
    done = trial.call("run", MODEL, "--prompt-ids", PROMPT, "--new-tokens", "1", *flags)
    _, _, error = done.stderr.partition("error: ")
    wanted = f"where one line should name {' or '.join(causes)}"
    require(done.returncode == 2 and not done.stdout, f"{trial.said(done)}, {wanted}")
    require(error.count("\n") == 1 and any(cause in error for cause in causes), f"{error!r}, {wanted}")


def expect_missed(trial: Trial, recipe: Recipe, name: str) -> None:
    write(trial, recipe)
    edit_tensors(trial, lambda tensors: tensors.pop(name))
    expect_refusal(trial, name)


def expect_named(trial: Trial, recipe: Recipe, name: str, change: Callable[[Tensor], Tensor]) -> None:
    write(trial, recipe)
    edit_tensors(trial, lambda tensors: tensors.update({name: change(tensors[name])}))
    expect_refusal(trial, name)


def logits_of(trial: Trial, *flags: str) -> Tensor:
    trial.succeed("run", MODEL, "--prompt-ids", PROMPT, "--ignore-eos", "--logits", "logits.safetensors", *flags)
    return load_file(trial.scratch / "logits.safetensors")["logits.0"].clone()


# Scales and zero points


@case
def missing_scale(trial: Trial) -> None:
    expect_missed(trial, Recipe("fp8-block"), f"{K_PROJ}.weight_scale_inv")
    expect_missed(trial, Recipe("ct-fp8-channel"), f"{UP_PROJ}.weight_scale")
    expect_missed(trial, Recipe("ct-w4a16"), f"{DOWN_PROJ}.weight_scale")
    expect_missed(trial, Recipe("awq"), f"{K_PROJ}.scales")
    expect_missed(trial, Recipe("gptq"), f"{UP_PROJ}.scales")


@case
def missing_scale_of_scales(trial: Trial) -> None:
    expect_missed(trial, Recipe("modelopt-nvfp4"), f"{K_PROJ}.weight_scale_2")
    expect_missed(trial, Recipe("ct-nvfp4"), f"{UP_PROJ}.weight_global_scale")


@case
def misshapen_scale(trial: Trial) -> None:
    expect_named(trial, Recipe("fp8-block"), f"{UP_PROJ}.weight_scale_inv", lambda scales: scales[:-1])
    expect_named(trial, Recipe("ct-fp8-channel"), f"{K_PROJ}.weight_scale", lambda scales: scales[:-1])
    expect_named(trial, Recipe("ct-w4a16"), f"{DOWN_PROJ}.weight_scale", lambda scales: scales[:, :-1])
    expect_named(trial, Recipe("ct-mxfp4"), f"{DOWN_PROJ}.weight_scale", lambda scales: scales[:, ::2])


@case
def transposed_scale(trial: Trial) -> None:
    """It has as many values as a right one."""
    expect_named(trial, Recipe("fp8-block"), f"{UP_PROJ}.weight_scale_inv", torch.t)
    expect_named(trial, Recipe("gptq"), f"{DOWN_PROJ}.scales", torch.t)


@case
def scale_of_another_group_size(trial: Trial) -> None:
    """The config says 128, and these would be right for 64 and for 256."""
    expect_named(trial, Recipe("ct-w4a16"), f"{DOWN_PROJ}.weight_scale", lambda scales: scales.repeat_interleave(2, 1))
    expect_named(trial, Recipe("ct-w4a16"), f"{DOWN_PROJ}.weight_scale", lambda scales: scales[:, ::2])
    write(trial, Recipe("awq", group=64))
    declare(trial, group_size=128)
    expect_refusal(trial, ".scales", ".qzeros")


@case
def missing_zero_points(trial: Trial) -> None:
    """Without them, compressed-tensors' weights would pass for symmetric ones."""
    expect_missed(trial, Recipe("ct-w4a16-asym"), f"{K_PROJ}.weight_zero_point")
    expect_missed(trial, Recipe("awq"), f"{UP_PROJ}.qzeros")
    expect_missed(trial, Recipe("gptq-asym"), f"{DOWN_PROJ}.qzeros")


@case
def misshapen_zero_points(trial: Trial) -> None:
    expect_named(trial, Recipe("ct-w4a16-asym"), f"{K_PROJ}.weight_zero_point", torch.t)
    expect_named(trial, Recipe("awq"), f"{UP_PROJ}.qzeros", lambda zeros: zeros[:, :-1])
    expect_named(trial, Recipe("gptq"), f"{DOWN_PROJ}.qzeros", lambda zeros: zeros[:-1])


@case
def stray_bias_that_is_not_zero(trial: Trial) -> None:
    """AutoGPTQ's zeros are passed over, but this one would change the results."""
    last = torch.tensor([255])
    expect_named(trial, Recipe("gptq", like_autogptq=True), f"{DOWN_PROJ}.bias", lambda b: b.index_fill(0, last, 0.5))


# Groups


@case
def group_that_does_not_divide(trial: Trial) -> None:
    for name in ("ct-w4a16", "gptq"):
        write(trial, Recipe(name), intermediate_size=320)
        expect_refusal(trial, "down_proj")


@case
def shard_through_a_group(trial: Trial) -> None:
    """Each rank would get a group and a half."""
    write(trial, Recipe("awq"), intermediate_size=384)
    expect_refusal(trial, "down_proj", flags=("--device", "emulator", "--tp", "2"))


@case
def g_idx_that_reorders(trial: Trial) -> None:
    """The config denies it, and only the last columns show it."""
    expect_named(trial, Recipe("gptq"), f"{DOWN_PROJ}.g_idx", lambda ids: torch.cat([ids[:-129], ids[-129:].flip(0)]))
    write(trial, Recipe("ct-w4a16"))
    name = f"{K_PROJ}.weight_g_idx"
    edit_tensors(trial, lambda tensors: tensors.update({name: torch.arange(256, dtype=torch.int32) % 2}))
    expect_refusal(trial, name)


@case
def desc_act(trial: Trial) -> None:
    write(trial, Recipe("gptq"))
    declare(trial, desc_act=True)
    expect_refusal(trial, "desc_act")
    write(trial, Recipe("gptq", like_autogptq=True))
    edit_json(trial.scratch / MODEL / "quantize_config.json", lambda config: config.update(desc_act=True))
    expect_refusal(trial, "desc_act")


@case
def actorder_by_group(trial: Trial) -> None:
    write(trial, Recipe("ct-w4a16"))
    declare_weights(trial, actorder="group")
    expect_refusal(trial, "actorder")


# Other formats


@case
def transforms(trial: Trial) -> None:
    write(trial, Recipe("ct-w4a16"))
    rotation = dict(type="hadamard", apply=[dict(targets=["Linear"], location="input")])
    declare(trial, transform_config=dict(config_groups=dict(v=rotation)))
    expect_refusal(trial, "transform_config")


@case
def sparsity(trial: Trial) -> None:
    write(trial, Recipe("ct-fp8-channel"))
    declare(trial, sparsity_config=dict(format="sparse-24-bitmask", sparsity_structure="2:4", targets=["Linear"]))
    expect_refusal(trial, "sparsity_config")


@case
def bitsandbytes(trial: Trial) -> None:
    write(trial)
    declare(trial, quant_method="bitsandbytes", load_in_4bit=True, bnb_4bit_quant_type="nf4")
    expect_refusal(trial, "bitsandbytes")


@case
def gguf(trial: Trial) -> None:
    """Beside a config, where random weights must not stand in for it, and then alone."""
    write(trial)
    folder = trial.scratch / MODEL
    (folder / "model.safetensors").unlink()
    (folder / "model-q4_0.gguf").write_bytes(b"GGUF\x03" + bytes(19))
    expect_refusal(trial, "GGUF", ".gguf")
    (folder / "config.json").unlink()
    expect_refusal(trial, "GGUF", ".gguf")


@case
def gptq_of_other_widths(trial: Trial) -> None:
    write(trial, Recipe("gptq"))
    for bits in (8, 3):
        declare(trial, bits=bits)
        expect_refusal(trial, "bits")


@case
def awq_gemv(trial: Trial) -> None:
    write(trial, Recipe("awq"))
    declare(trial, version="gemv")
    expect_refusal(trial, "version")


@case
def int8(trial: Trial) -> None:
    """As bytes, and packed four to a word."""
    for name, layout in ("ct-fp8-channel", "int-quantized"), ("ct-w4a16", "pack-quantized"):
        write(trial, Recipe(name))
        group = dict(targets=["Linear"], weights=scheme(8, "int", "channel"))
        declare(trial, format=layout, config_groups=dict(group_0=group))
        expect_refusal(trial, "num_bits", "int-quantized")


@case
def e5m2(trial: Trial) -> None:
    expect_named(trial, Recipe("fp8-block"), f"{K_PROJ}.weight", lambda codes: codes.view(torch.float8_e5m2))
    write(trial, Recipe("fp8-block"))
    declare(trial, fmt="e5m2")
    expect_refusal(trial, "fmt")


# --quantize


@case
def quantize_twice(trial: Trial) -> None:
    write(trial, Recipe("fp8-block"))
    expect_refusal(trial, "--quantize", flags=("--device", "reference", "--quantize", "int4"))


@case
def quantize_costs_what_its_bits_do(trial: Trial) -> None:
    """Rounding changes a Gaussian weight by about 2.6% in E4M3, and by 9 to 12% in four bits."""
    write(trial)
    once = ("--device", "reference", "--new-tokens", "1")
    exact = logits_of(trial, *once)
    for name, rounding in dict(fp8=0.026, int4=0.11, mxfp4=0.12, nvfp4=0.095).items():
        error = float(step_errors(logits_of(trial, *once, "--quantize", name), exact))
        require(rounding < error < 5 * rounding, f"--quantize {name} changes the logits by {error:.2g}")


# Lossless packing


def add_awkward_weights(tensors: Tensors) -> None:
    oddities = torch.tensor([0.0, -0.0, 1e-40, -1e-38, 1e-12, 8.0, -30.0]).bfloat16()
    for tensor in tensors.values():
        if tensor.dim() == 2:
            places = torch.randperm(tensor.numel())[: tensor.numel() // 4096]
            tensor.view(-1)[places] = oddities[torch.randint(len(oddities), places.shape)]
    # Each weight of the head reaches a float32 logit of its own, so that even a subnormal shows.
    head = tensors["lm_head.weight"]
    head[16:24] = torch.randn(8, head.shape[1]) * 1e-39
    head[24:32] = 0
    head[40, 3], head[50, 200] = 1e30, -math.inf
    # More than their neighbours leave room to patch.
    tensors[f"{UP_PROJ}.weight"][9] = 0
    tensors[f"{DOWN_PROJ}.weight"][5, :7] = 1e-20
    wild = tensors["model.layers.0.self_attn.o_proj.weight"]
    wild *= torch.randint(-100, 4, wild.shape).exp2()


@case
def lossless_packing_keeps_every_bit(trial: Trial) -> None:
    """The prompt takes the wgmma tiles, and the new tokens the mma tiles."""
    write(trial)
    edit_tensors(trial, add_awkward_weights)
    knobs = [("--set", f"packing={packing}", "--set", "page_kb=32") for packing in ("plain", "lossless")]
    plain_bytes, packed_bytes = (trial.report("inspect", MODEL, *flags)["floor_bytes"] for flags in knobs)
    require(packed_bytes < plain_bytes, f"packed, a step reads {packed_bytes} bytes, and plain {plain_bytes}")
    plain, packed = (logits_of(trial, "--device", "emulator", "--new-tokens", "4", *flags) for flags in knobs)
    require(not plain.isnan().any(), "the plain logits hold NaNs, which would hide a difference")
    different = int((plain.view(torch.int32) != packed.view(torch.int32)).sum())
    require(different == 0, f"{different} of {plain.numel()} logits differ")
