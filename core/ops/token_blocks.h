#pragma once

#include "core/ir/task_grid.h"

namespace megaloom {

/// The most of a step on the low-latency tiles, whose matmuls then take them in blocks. Only a program can.
inline constexpr int kMaxTokensInBlocks = 256;

/// An SM's share of a weight that is streamed for each block of a step's tokens.
int64_t bytes_per_worker(const Tensor& weight, int64_t block_tokens, const Target& target);

/// How many of the step's tokens one task of a low-latency matmul takes. With fewer it has fewer inputs to wait for,
/// but every block streams the weight again, from L2.
int64_t choose_block_tokens(const std::string& role, const std::vector<Tensor>& tensors, const View& weight,
                            const Target& target, KnobReader& knobs);

}  // namespace megaloom
