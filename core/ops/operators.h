#pragma once

#include <variant>

#include "core/ops/attention.h"
#include "core/ops/attention_merge.h"
#include "core/ops/chunk_attention.h"
#include "core/ops/elementwise.h"
#include "core/ops/embedding.h"
#include "core/ops/linear.h"
#include "core/ops/rms_norm.h"
#include "core/ops/rope.h"
#include "core/ops/sample.h"
#include "core/ops/split_sum.h"
#include "core/ops/wide_linear.h"

namespace megaloom {

using Operator = std::variant<Attention, AttentionMerge, ChunkAttention, Elementwise, Embedding, KvAppend, Linear,
                              RmsNorm, Rope, Sample, SplitSum, TokenRuns, WideLinear>;

}  // namespace megaloom
