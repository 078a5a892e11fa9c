#pragma once

#include <variant>

#include "core/ops/argmax.h"
#include "core/ops/attention.h"
#include "core/ops/attention_merge.h"
#include "core/ops/elementwise.h"
#include "core/ops/embedding.h"
#include "core/ops/linear.h"
#include "core/ops/rms_norm.h"
#include "core/ops/rope.h"

namespace megaloom {

using Operator = std::variant<Argmax, Attention, AttentionMerge, Elementwise, Embedding, Linear, RmsNorm, Rope>;

}  // namespace megaloom
