#pragma once

#include <variant>

#include "core/ops/attention.h"
#include "core/ops/batched_matmul.h"
#include "core/ops/chunk_attention.h"
#include "core/ops/collective.h"
#include "core/ops/combine.h"
#include "core/ops/custom.h"
#include "core/ops/delta_net.h"
#include "core/ops/elementwise.h"
#include "core/ops/embedding.h"
#include "core/ops/experts.h"
#include "core/ops/group.h"
#include "core/ops/latent_attention.h"
#include "core/ops/linear.h"
#include "core/ops/pooling.h"
#include "core/ops/reduce.h"
#include "core/ops/rms_norm.h"
#include "core/ops/rope.h"
#include "core/ops/route.h"
#include "core/ops/sample.h"
#include "core/ops/self_attention.h"
#include "core/ops/wanted_rows.h"
#include "core/ops/wide_linear.h"

namespace megaloom {

using Operator =
    std::variant<Attention, BatchedMatmul, ChunkAttention, ChunkList, Collective, Combine, Custom, DeltaNet,
                 Elementwise, Embedding, Experts, Group, KvAppend, LatentAttention, Linear, Pooling, RankSum, Reduce,
                 RmsNorm, Rope, Route, Sample, SelfAttention, Send, TokenRuns, TopK, WantedRows, WideLinear>;

}  // namespace megaloom
