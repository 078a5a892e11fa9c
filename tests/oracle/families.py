"""Tiny random checkpoints of the newer model families, with the config keys and tensor names of the published ones.

A case is its config.json as publishers spell it, which is not always how transformers would save it. Keys that start
with an underscore say how it is saved and run.
"""
import re
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedConfig

from quantized import Recipe, Tensors, write_checkpoint

Case = dict[str, Any]
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
BASE = dict(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2,
            vocab_size=512, max_position_embeddings=2048, bos_token_id=1, eos_token_id=2, pad_token_id=0,
            rms_norm_eps=1e-6, tie_word_embeddings=False)

# Windows, caps and the lengths that rope scaling starts from are cut down until two dozen tokens feel them.
PHI3 = BASE | dict(model_type="phi3", hidden_size=512, rope_theta=2.5e5, rope_scaling=None, sliding_window=None,
                   original_max_position_embeddings=2048)
PHI3_LONGROPE = PHI3 | dict(partial_rotary_factor=0.75, rope_theta=1e4, tie_word_embeddings=True, rope_scaling=dict(
    type="longrope", short_factor=[1 + i / 16 for i in range(48)], long_factor=[1.5 + i for i in range(48)]))
GRANITE = BASE | dict(model_type="granite", embedding_multiplier=12.0, attention_multiplier=1 / 64, logits_scaling=8.0,
                      residual_multiplier=0.22, rope_theta=1e7, rope_scaling=None, tie_word_embeddings=True)
SMOLLM3 = BASE | dict(model_type="smollm3", hidden_size=512, num_key_value_heads=1, num_hidden_layers=4, rope_theta=5e6,
                      no_rope_layer_interval=4, no_rope_layers=[1, 1, 1, 0], use_sliding_window=False,
                      sliding_window=None, tie_word_embeddings=True)
OLMO3 = BASE | dict(model_type="olmo3", hidden_size=512, num_hidden_layers=4, layer_types=[SLIDING] * 3 + [FULL],
                    sliding_window=8, rope_theta=5e5, max_position_embeddings=512, rope_scaling=dict(
                        rope_type="yarn", factor=8.0, original_max_position_embeddings=64, beta_fast=32, beta_slow=1,
                        attention_factor=1.2079441541679836))
MINISTRAL3 = BASE | dict(model_type="ministral3", head_dim=128, sliding_window=None, max_position_embeddings=256,
                         rope_parameters=dict(rope_type="yarn", type="yarn", rope_theta=1e6, factor=16.0,
                                              beta_fast=32.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0,
                                              llama_4_scaling_beta=0.4, original_max_position_embeddings=16))
# Like the published one, it leaves the pattern of layers, both rope bases and the tied head to the defaults.
GEMMA3 = dict(model_type="gemma3_text", hidden_size=256, intermediate_size=512, num_hidden_layers=7, head_dim=128,
              num_attention_heads=4, num_key_value_heads=2, vocab_size=512, query_pre_attn_scalar=84, sliding_window=8,
              rope_scaling=dict(rope_type="linear", factor=8.0))
GEMMA4 = BASE | dict(
    model_type="gemma4_text", num_hidden_layers=4, layer_types=[SLIDING, FULL] * 2, sliding_window=8, head_dim=256,
    global_head_dim=512, num_global_key_value_heads=1, attention_k_eq_v=True, final_logit_softcapping=3.0,
    hidden_activation="gelu_pytorch_tanh", hidden_size_per_layer_input=0, num_kv_shared_layers=0,
    enable_moe_block=False, num_experts=None, top_k_experts=None, use_bidirectional_attention="vision",
    tie_word_embeddings=True,
    rope_parameters={SLIDING: dict(rope_type="default", rope_theta=1e4),
                     FULL: dict(rope_type="proportional", rope_theta=2e3, partial_rotary_factor=0.25)})
GEMMA4_MOE = GEMMA4 | dict(num_hidden_layers=2, layer_types=[SLIDING, FULL], intermediate_size=192,
                           enable_moe_block=True, num_experts=16, top_k_experts=4, moe_intermediate_size=64)
# 320 and 192 are multiples of 64 but not of 128, as the real 2880 is.
GPT_OSS = BASE | dict(model_type="gpt_oss", hidden_size=320, intermediate_size=192, num_attention_heads=16, head_dim=64,
                      layer_types=[SLIDING, FULL], sliding_window=8, attention_bias=True, num_local_experts=8,
                      num_experts_per_tok=4, experts_per_token=4, swiglu_limit=7.0, rope_theta=150000,
                      max_position_embeddings=640, rope_scaling=dict(
                          rope_type="yarn", factor=32.0, original_max_position_embeddings=20, beta_fast=32.0,
                          beta_slow=1.0, truncate=False))
QWEN3_5 = BASE | dict(
    model_type="qwen3_5_text", num_hidden_layers=4, layer_types=[LINEAR] * 3 + [FULL], full_attention_interval=4,
    head_dim=256, attn_output_gate=True, linear_conv_kernel_dim=4, linear_key_head_dim=128, linear_value_head_dim=128,
    linear_num_key_heads=2, linear_num_value_heads=6, mamba_ssm_dtype="float32", mtp_num_hidden_layers=1,
    rope_parameters=dict(rope_type="default", rope_theta=1e7, partial_rotary_factor=0.25, mrope_interleaved=True,
                         mrope_section=[11, 11, 10]))
QWEN3_5_MOE = {key: value for key, value in QWEN3_5.items() if key != "intermediate_size"} | dict(
    model_type="qwen3_5_moe_text", num_hidden_layers=2, layer_types=[LINEAR, FULL], full_attention_interval=2,
    linear_num_value_heads=4, num_experts=16, num_experts_per_tok=4, moe_intermediate_size=128,
    shared_expert_intermediate_size=128)
LATENT = BASE | dict(num_hidden_layers=3, kv_lora_rank=512, qk_rope_head_dim=64, first_k_dense_replace=1, n_group=1,
                     topk_group=1, n_routed_experts=16, moe_intermediate_size=128)
DEEPSEEK_V2 = LATENT | dict(
    model_type="deepseek_v2", num_key_value_heads=4, q_lora_rank=None, qk_nope_head_dim=128, v_head_dim=128,
    n_shared_experts=2, num_experts_per_tok=6, moe_layer_freq=1, norm_topk_prob=False, routed_scaling_factor=1.0,
    scoring_func="softmax", topk_method="greedy", rope_theta=10000, max_position_embeddings=2560, rope_scaling=dict(
        type="yarn", factor=40, original_max_position_embeddings=64, beta_fast=32, beta_slow=1, mscale=0.707,
        mscale_all_dim=0.707))
GLM4_MOE_LITE = LATENT | dict(
    model_type="glm4_moe_lite", num_key_value_heads=4, q_lora_rank=192, qk_nope_head_dim=192, v_head_dim=256,
    n_shared_experts=1, num_experts_per_tok=4, norm_topk_prob=True, routed_scaling_factor=1.8, topk_method="noaux_tc",
    rope_theta=1e6, rope_scaling=None, rms_norm_eps=1e-5, num_nextn_predict_layers=1)

CLASSES = dict(phi3="Phi3", granite="Granite", smollm3="SmolLM3", olmo3="Olmo3", ministral3="Ministral3",
               mistral3="Mistral3", gemma3="Gemma3", gemma4="Gemma4", gpt_oss="GptOss", qwen3_5="Qwen3_5",
               qwen3_5_moe="Qwen3_5Moe", deepseek_v2="DeepseekV2", glm4_moe_lite="Glm4MoeLite")
TOWER = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)


def text_only(text: Case, **changes: Any) -> Case:
    name = CLASSES[text["model_type"].removesuffix("_text")]
    return dict(architectures=[f"{name}ForCausalLM"], torch_dtype="bfloat16") | text | changes


def multimodal(text: Case, **changes: Any) -> Case:
    """Nests the text model beside a vision tower, whose tensors an engine must pass over."""
    text = text | {key: value for key, value in changes.items() if not key.startswith("_")}
    kind = "mistral3" if text["model_type"] == "ministral3" else text["model_type"].removesuffix("_text")
    qwen = dict(model_type=kind, depth=1, hidden_size=32, intermediate_size=64, num_heads=2, patch_size=4,
                num_position_embeddings=16, out_hidden_size=text["hidden_size"])
    vision = dict(
        mistral3=TOWER | dict(model_type="pixtral", head_dim=16, image_size=28, patch_size=14),
        gemma3=TOWER | dict(model_type="siglip_vision_model", image_size=64, patch_size=4, vision_use_head=False),
        gemma4=TOWER | dict(model_type="gemma4_vision", head_dim=16, num_key_value_heads=2, patch_size=4,
                            position_embedding_size=16, standardize=True),
        qwen3_5=qwen, qwen3_5_moe=qwen)[kind]
    outer = {key: value for key, value in (text | changes).items() if key[0] == "_" or key == "tie_word_embeddings"}
    return dict(architectures=[f"{CLASSES[kind]}ForConditionalGeneration"], model_type=kind, dtype="bfloat16",
                text_config=text, vision_config=vision, **outer)


CASES: dict[str, Case] = {
    "phi3": text_only(PHI3),
    # transformers takes the long factors for a whole sequence once it outgrows the original length. So one case stays
    # below that length, and the other starts above it.
    "phi3-longrope": text_only(PHI3_LONGROPE, original_max_position_embeddings=4096, max_position_embeddings=131072),
    "phi3-longrope-long": text_only(PHI3_LONGROPE, original_max_position_embeddings=32, max_position_embeddings=512,
                                    _longer_prompts=32),
    "granite": text_only(GRANITE),
    "smollm3": text_only(SMOLLM3),
    "olmo3": text_only(OLMO3),
    "ministral3": multimodal(MINISTRAL3),
    "ministral3-text": text_only(MINISTRAL3, tie_word_embeddings=True),
    "gemma3": multimodal(GEMMA3),
    "gemma3-text": text_only(GEMMA3, num_hidden_layers=4, sliding_window_pattern=2, head_dim=256, num_key_value_heads=1,
                             query_pre_attn_scalar=256, rope_theta=1e6, rope_local_base_freq=1e3, rope_scaling=None),
    "gemma4": multimodal(GEMMA4),
    "gemma4-text": text_only(GEMMA4, num_hidden_layers=3, layer_types=[SLIDING, SLIDING, FULL]),
    "gemma4-moe": multimodal(GEMMA4_MOE),
    "gpt-oss": text_only(GPT_OSS),
    "gpt-oss-mxfp4": text_only(GPT_OSS, _quantize=Recipe("mxfp4")),
    "qwen3.5": multimodal(QWEN3_5),
    "qwen3.5-text": text_only(QWEN3_5, linear_num_value_heads=2, tie_word_embeddings=True, mtp_num_hidden_layers=0),
    "qwen3.5-moe": multimodal(QWEN3_5_MOE),
    "qwen3.5-moe-text": text_only(QWEN3_5_MOE, mtp_num_hidden_layers=0, _split_experts=True),
    "deepseek-v2": text_only(DEEPSEEK_V2, _split_experts=True),
    "glm4-moe-lite": text_only(GLM4_MOE_LITE, _split_experts=True),
    # Slices of a stacked projection, and a wrapper's tensors, in quantized formats and over ranks.
    "phi3-fp8": text_only(PHI3, _quantize=Recipe("fp8-block")),
    "phi3-awq-two-ranks": text_only(PHI3, _quantize=Recipe("awq"), _ranks=2),
    "granite-fp8-two-ranks": text_only(GRANITE, vocab_size=509, _quantize=Recipe("ct-fp8-channel"), _ranks=2),
    "gemma3-w4a16": multimodal(GEMMA3, num_hidden_layers=2, sliding_window_pattern=2, _quantize=Recipe("ct-w4a16")),
    "gemma4-fp8-cache": text_only(GEMMA4, num_hidden_layers=2, layer_types=[SLIDING, FULL], _fp8_cache=True),
    "gemma4-moe-two-ranks": text_only(GEMMA4_MOE, num_global_key_value_heads=2, _ranks=2),
    "gpt-oss-two-ranks": text_only(GPT_OSS, _quantize=Recipe("mxfp4"), _ranks=2),
}


def is_known(settings: Case) -> bool:
    return settings["model_type"].removesuffix("_text") in CLASSES


def first_layers(settings: Case, layers: int) -> Case:
    """A published config with only so many layers, and with a tiny tower if it has one."""
    text = settings.get("text_config", settings)
    text = text | {key: text[key][:layers] for key in ("layer_types", "no_rope_layers") if text.get(key)}
    text["num_hidden_layers"] = layers
    if "text_config" not in settings:
        return text
    return settings | dict(text_config=text, vision_config=multimodal(text)["vision_config"])


def model_class(config: PreTrainedConfig) -> Any:
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def randomize(name: str, weight: torch.Tensor, text: PreTrainedConfig) -> None:
    """Keeps activations near unit size while every special term moves the logits far more than rounding does."""
    family = text.model_type
    role = name.removesuffix(".weight").rpartition(".")[2]
    if role == "sinks":
        weight.normal_(3.0, 1.0)  # about the weight of all the keys together
    elif role == "A_log":
        weight.copy_(torch.linspace(-2.5, 0.5, len(weight))[torch.randperm(len(weight))])  # long and short memories
    elif role == "dt_bias":
        weight.uniform_(-2.0, 0.0)
    elif role == "layer_scalar":
        weight.uniform_(0.4, 0.8)
    elif role == "e_score_correction_bias":
        weight.normal_(0.5, 0.2)  # off centre, since it must pick the experts without weighting them
    elif role == "scale":
        # Scores of a few units. With equal shares, a near-tie for the last expert would move an eighth of the result.
        weight.normal_(0.0, 0.4).exp_().mul_(2 * len(weight) ** 0.5)
    elif role == "per_expert_scale":
        weight.normal_(0.0, 0.4).exp_()
    elif role.endswith("bias"):
        weight.normal_(0.0, 0.3)
    elif weight.dim() == 1:
        weight.normal_(1.0, 0.3)
        if family == "gemma4_text" and role in ("q_norm", "k_norm"):
            weight *= len(weight) ** -0.25  # its attention has no scale of its own
        if name.endswith("model.norm.weight"):
            weight *= torch.randn_like(weight).sign()  # or a tied head would repeat the last token for ever
        if family.startswith(("gemma3", "qwen3_5")) and "linear_attn" not in name:
            weight -= 1  # these norms multiply by 1 + w
    elif family == "gpt_oss" and weight.dim() == 3:
        weight.normal_(0.0, weight.shape[1] ** -0.5)
        # A quarter of the neurons reach the clamp; the others stay where the shape of the sigmoid matters.
        if role == "gate_up_proj":
            weight[:, :, :weight.shape[2] // 4] *= 6
        else:
            weight[:, :weight.shape[1] // 4] /= 8
    else:
        weight.normal_(0.0, weight.shape[-1] ** -0.5)
        if family == "granite" and role == "q_proj":
            weight *= 8  # against its small attention multiplier, which would flatten the softmax
        if family == "deepseek_v2" and name.endswith(".experts.down_proj"):
            weight *= 4  # or the shared experts would drown the routed ones
        if family.startswith("qwen3_5") and role == "o_proj":
            weight *= 4  # or the linear layers would drown the gated attention


def split_experts(tensors: Tensors) -> None:
    for name in [name for name in tensors if name.endswith("experts.gate_up_proj")]:
        stem = name.removesuffix(".gate_up_proj")
        gates, ups = tensors.pop(name).chunk(2, dim=1)
        for role, stack in dict(gate_proj=gates, up_proj=ups, down_proj=tensors.pop(f"{stem}.down_proj")).items():
            tensors |= {f"{stem}.{expert}.{role}.weight": matrix.clone() for expert, matrix in enumerate(stack)}


def draft_layer(tensors: Tensors, text: Case) -> Tensors:
    """The multi-token prediction layer that these families ship, and that plain decoding must pass over."""
    width, count = text["hidden_size"], text["num_hidden_layers"]
    if text.get("mtp_num_hidden_layers"):
        layer, join = "mtp.layers.0", "mtp.fc"
        norms = ["mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"]
    elif text.get("num_nextn_predict_layers"):
        layer, join = f"model.layers.{count}", f"model.layers.{count}.eh_proj"
        norms = [f"{layer}.enorm", f"{layer}.hnorm", f"{layer}.shared_head.norm"]
    else:
        return {}
    last = re.compile(rf"model\.(language_model\.)?layers\.{count - 1}(?=\.)")
    draft = {last.sub(layer, name): -tensor for name, tensor in tensors.items() if last.match(name)}
    shapes = {join: (width, 2 * width)} | {norm: (width,) for norm in norms}
    return draft | {f"{name}.weight": torch.randn(shape).bfloat16() for name, shape in shapes.items()}


def published_name(name: str, kind: str) -> str:
    """These two were published before transformers moved every tower under `model`."""
    if kind not in ("gemma3", "mistral3"):
        return name
    name = name.removeprefix("model.").replace("language_model.", "language_model.model.")
    if kind == "gemma3":
        name = re.sub(r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
    return f"language_model.{name}" if name.startswith("lm_head") else name


def write_random_checkpoint(case: Case, folder: Path, host: str) -> None:
    settings = {key: value for key, value in case.items() if not key.startswith("_")}
    write_checkpoint(folder, settings, {})
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        shapes = model_class(config).from_config(config).state_dict()
    if config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    tensors: Tensors = {}
    for name in sorted(shapes):
        weight = torch.empty(shapes[name].shape, device=host)
        randomize(name, weight, config.get_text_config())
        wide = name.endswith(("A_log", "linear_attn.norm.weight", "e_score_correction_bias"))  # published in float32
        tensors[published_name(name, config.model_type)] = weight.bfloat16().to("cpu", torch.float32 if wide else None)
    if case.get("_split_experts"):
        split_experts(tensors)
    tensors |= draft_layer(tensors, settings.get("text_config", settings))
    write_checkpoint(folder, settings, tensors)
