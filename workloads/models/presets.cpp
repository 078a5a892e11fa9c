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
    Preset{"moe-layer", kQwen3Moe, Preset::Part::kExperts},
    Preset{"gemm-reduce-scatter", kQwen8B, Preset::Part::kDown},
    Preset{"all-gather-gemm", kQwen8B, Preset::Part::kUp},
    Preset{"gemm-reduce-scatter-70b", kLlama70B, Preset::Part::kDown},
    Preset{"all-gather-gemm-70b", kLlama70B, Preset::Part::kUp},
};

}  // namespace

std::span<const Preset> presets() { return kPresets; }

}  // namespace megaloom
