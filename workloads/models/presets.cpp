#include "workloads/models/presets.h"

#include <array>

namespace megaloom {
namespace {

constexpr const char* kQwen3Moe = R"({
        "model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048, "intermediate_size": 6144,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true,
        "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936,
        "max_position_embeddings": 40960, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
        "eos_token_id": [151645, 151643], "rope_theta": 1e6})";

constexpr const char* kQwen8B = R"({
        "model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
        "max_position_embeddings": 40960, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
        "eos_token_id": [151645, 151643], "rope_theta": 1e6})";

constexpr const char* kLlama70B = R"({
        "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8192, "intermediate_size": 28672,
        "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256})";

constexpr std::array kPresets = {
    Preset{"smollm2-135m", R"({
        "model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
        "num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64, "vocab_size": 49152,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "eos_token_id": 0,
        "rope_theta": 1e5})"},
    Preset{"qwen2.5-0.5b", R"({
        "model_type": "qwen2", "num_hidden_layers": 24, "hidden_size": 896, "intermediate_size": 4864,
        "num_attention_heads": 14, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 151936,
        "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "eos_token_id": 151643,
        "rope_theta": 1e6})"},
    Preset{"qwen3-0.6b", R"({
        "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
        "max_position_embeddings": 40960, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
        "eos_token_id": [151645, 151643], "rope_theta": 1e6})"},
    Preset{"llama-3.2-1b", R"({
        "model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64, "vocab_size": 128256,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "eos_token_id": 128001,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32, "low_freq_factor": 1,
                            "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"},
    Preset{"qwen3-1.7b", R"({
        "model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 2048, "intermediate_size": 6144,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
        "max_position_embeddings": 40960, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
        "eos_token_id": [151645, 151643], "rope_theta": 1e6})"},
    Preset{"mistral-7b", R"({
        "model_type": "mistral", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 32000,
        "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "eos_token_id": 2,
        "rope_theta": 1e4, "sliding_window": 4096})"},
    Preset{"qwen3-8b", kQwen8B},
    Preset{"llama-3.1-8b", R"({
        "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 128256,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "eos_token_id": 128001,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8, "low_freq_factor": 1,
                            "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"},
    Preset{"qwen3-32b", R"({
        "model_type": "qwen3", "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 25600,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936,
        "max_position_embeddings": 40960, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
        "eos_token_id": [151645, 151643], "rope_theta": 1e6})"},
    Preset{"qwen3-30b-a3b", kQwen3Moe},
    Preset{"gpt-oss-20b", R"({
        "model_type": "gpt_oss", "num_hidden_layers": 24, "hidden_size": 2880, "intermediate_size": 2880,
        "num_local_experts": 32, "num_experts_per_tok": 4, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "sliding_window": 128, "attention_bias": true, "vocab_size": 201088,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "eos_token_id": 200002,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1.5e5, "factor": 32, "truncate": false,
                            "original_max_position_embeddings": 4096},
        "quantization_config": {"quant_method": "mxfp4"}})"},
    Preset{"gemma-3-27b", R"({
        "model_type": "gemma3_text", "num_hidden_layers": 62, "hidden_size": 5376, "intermediate_size": 21504,
        "num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128, "query_pre_attn_scalar": 168,
        "sliding_window": 1024, "sliding_window_pattern": 6, "attention_bias": false, "vocab_size": 262208,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "eos_token_id": [1, 106],
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "rope_scaling": {"rope_type": "linear", "factor": 8}})"},
    Preset{"gemma-4-26b-a4b", R"({
        "model_type": "gemma4_text", "num_hidden_layers": 30, "hidden_size": 2816, "intermediate_size": 2112,
        "enable_moe_block": true, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256, "num_global_key_value_heads": 2,
        "global_head_dim": 512, "attention_k_eq_v": true, "attention_bias": false, "sliding_window": 1024,
        "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30, "vocab_size": 262144,
        "max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "tie_word_embeddings": true, "eos_token_id": 1,
        "rope_parameters": {
          "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
          "sliding_attention": {"rope_theta": 1e4}}})"},
    Preset{"phi-4", R"({
        "model_type": "phi3", "num_hidden_layers": 40, "hidden_size": 5120, "intermediate_size": 17920,
        "num_attention_heads": 40, "num_key_value_heads": 10, "head_dim": 128, "vocab_size": 100352,
        "max_position_embeddings": 16384, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "eos_token_id": 100265,
        "rope_theta": 2.5e5})"},
    Preset{"granite-3.3-8b", R"({
        "model_type": "granite", "num_hidden_layers": 40, "hidden_size": 4096, "intermediate_size": 12800,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 49159,
        "embedding_multiplier": 12, "attention_multiplier": 0.0078125, "residual_multiplier": 0.22, "logits_scaling": 16,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "eos_token_id": 0,
        "rope_theta": 1e7})"},
    Preset{"smollm3-3b", R"({
        "model_type": "smollm3", "num_hidden_layers": 36, "hidden_size": 2048, "intermediate_size": 11008,
        "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128, "no_rope_layer_interval": 4,
        "vocab_size": 128256, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
        "eos_token_id": 128001, "rope_theta": 2e6})"},
    Preset{"olmo-3.1-32b", R"({
        "model_type": "olmo3", "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 27648,
        "num_attention_heads": 40, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": 4096,
        "vocab_size": 100278, "max_position_embeddings": 65536, "rms_norm_eps": 1e-6, "tie_word_embeddings": false,
        "eos_token_id": 100257, "rope_theta": 5e5,
        "rope_scaling": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 8192}})"},
    Preset{"ministral-3-8b", R"({
        "model_type": "ministral3", "num_hidden_layers": 34, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 131072,
        "max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "tie_word_embeddings": false, "eos_token_id": 2,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                            "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})"},
    Preset{"qwen3.5-27b", R"({
        "model_type": "qwen3_5_text", "num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 17408,
        "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "full_attention_interval": 4,
        "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "vocab_size": 248320,
        "max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "eos_token_id": 248044,
        "rope_theta": 1e7})"},
    Preset{"qwen3.6-35b-a3b", R"({
        "model_type": "qwen3_5_moe_text", "num_hidden_layers": 40, "hidden_size": 2048, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "full_attention_interval": 4,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "vocab_size": 248320,
        "max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "eos_token_id": 248044,
        "rope_theta": 1e7})"},
    Preset{"deepseek-v2-lite", R"({
        "model_type": "deepseek_v2", "num_hidden_layers": 27, "hidden_size": 2048, "intermediate_size": 10944,
        "first_k_dense_replace": 1, "n_routed_experts": 64, "n_shared_experts": 2, "num_experts_per_tok": 6,
        "moe_intermediate_size": 1408, "routed_scaling_factor": 1, "num_attention_heads": 16, "q_lora_rank": null,
        "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "vocab_size": 102400,
        "max_position_embeddings": 163840, "rms_norm_eps": 1e-6, "tie_word_embeddings": false, "eos_token_id": 100001,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 40, "mscale": 0.707,
                            "mscale_all_dim": 0.707, "original_max_position_embeddings": 4096}})"},
    Preset{"glm-4.7-flash", R"({
        "model_type": "glm4_moe_lite", "num_hidden_layers": 47, "hidden_size": 2048, "intermediate_size": 10240,
        "n_routed_experts": 64, "n_shared_experts": 1, "num_experts_per_tok": 4, "moe_intermediate_size": 1536,
        "routed_scaling_factor": 1.8, "norm_topk_prob": true, "n_group": 1, "topk_group": 1, "num_attention_heads": 20,
        "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256,
        "vocab_size": 154880, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
        "rope_theta": 1e6})"},
    Preset{"moe-layer", kQwen3Moe, Preset::Part::kExperts},
    Preset{"gemm-reduce-scatter", kQwen8B, Preset::Part::kDown},
    Preset{"all-gather-gemm", kQwen8B, Preset::Part::kUp},
    Preset{"gemm-reduce-scatter-70b", kLlama70B, Preset::Part::kDown},
    Preset{"all-gather-gemm-70b", kLlama70B, Preset::Part::kUp},
};

}  // namespace

std::span<const Preset> presets() { return kPresets; }

}  // namespace megaloom
