#pragma once

#include <string>
#include <vector>

#include "core/ir/grouping.h"
#include "core/ir/knobs.h"
#include "core/ir/region.h"
#include "core/ir/target.h"

namespace megaloom {

/// Names a template of the tile library and its compile-time configuration. Layers with equal tiles share code.
struct Tile {
  struct Constant {
    Constant(const char* constant_name, int64_t number);
    Constant(const char* constant_name, float number);
    Constant(const char* constant_name, bool flag);
    bool operator==(const Constant&) const = default;

    std::string type;
    std::string name;
    std::string value;
  };

  std::string name;  ///< "rms_norm" is the template RmsNorm in tiles/rms_norm.cuh
  std::vector<Constant> constants;
  int64_t scratch_bytes = 0;
  std::string members;     ///< more of the configuration, as source
  std::string prelude;     ///< a user's source, which the members call
  int64_t page_bytes = 0;  ///< that it needs in a ring stage, if it streams

  /// Tells it how a matrix is stored.
  Tile& with_format(const abi::WeightFormat& format);
  bool operator==(const Tile&) const = default;
};

/// An operator cut into SM-sized tasks. Its accesses are all that later passes know of what it does.
struct TaskGrid {
  static constexpr int64_t kGroupOperands = 4;

  std::string name;
  std::string role;
  std::vector<Extent> shape;
  std::vector<Access> accesses;
  Tile tile;
  std::vector<View> operands;  ///< in the tile's order; an unused one is empty
  View strided;                ///< a cache whose strides the tile takes as one more operand
  /// An operand that the tile fetches through a tensor map, in boxes of so many rows.
  struct Mapping {
    int operand = -1;
    int64_t box_rows = 0;
  } mapped;
  /// Tiling choices that the tile reads at run time, so that candidates share a cubin.
  std::array<int64_t, 2> arguments{};
  bool polls = true;              ///< its reads can wait on in-data events
  bool writes_words = true;       ///< each at once, so that its result can be polled
  int64_t turns = 1;              ///< for the simulator: trips to memory, one after the other, for each token
  int64_t stream_sharers = 1;     ///< tasks that stream the same bytes, which memory delivers once
  int64_t late_stream_bytes = 0;  ///< a typical task's share of a stream that may hold rows of this step
  bool steers = false;            ///< what it streams depends on something that this step computes
  bool holds_stream = false;      ///< it takes all of its stream before it waits for its inputs
  View late_input;                ///< that it needs only at its end
  /// What its loaders bring into L2 between them, while they wait.
  struct Prefetch {
    View weight;
    int64_t bytes = 0;
  } prefetch;
  int64_t usual_tokens = 0;  ///< that a matmul takes, if not all of the step's
  bool varies = false;       ///< how long its tasks take depends on the data
  /// Tasks from here on along the last axis do nothing at the target's context. They are there for longer ones.
  int64_t first_idle = Span::kUnbounded;
  /// If not 0, task (p, ...) writes and notifies on rank p, and this is the bytes of a token. Its written region counts
  /// where that lands, along the axis of the senders.
  int64_t sent_bytes = 0;
  Grouping grouping;
  GroupUse group_use = GroupUse::kNone;

  [[nodiscard]] int64_t operand_count() const {
    return std::ssize(operands) + (strided ? 1 : 0) + (grouping ? kGroupOperands : 0);
  }
  [[nodiscard]] bool is_idle(const Coordinates& task) const { return task[shape.size() - 1] >= first_idle; }
  [[nodiscard]] bool has_blocks() const { return group_use == GroupUse::kBlocks; }
  /// Whether the loader, which runs ahead of the worker's earlier tasks, reads something that the step writes.
  [[nodiscard]] bool loader_waits() const { return has_blocks() || steers || late_stream_bytes > 0; }
  /// Of a grid of blocks.
  [[nodiscard]] int64_t tasks_per_block() const { return shape[1].size; }
};

/// What an operator may consult while it tiles itself.
struct TileContext {
  const std::vector<Tensor>& tensors;
  const Target& target;
  KnobReader& knobs;
  std::string role;
  int64_t page_bytes;
  int64_t kv_page_tokens;
  int transfer_workers;
  bool is_one_kernel;

  [[nodiscard]] int64_t workers_per_token() const { return std::max(target.workers / target.batch, 1); }
  /// How many of a task's tokens can be side by side, each with a team of warps. Only large steps have such tasks.
  [[nodiscard]] int64_t teams(int64_t most) const {
    const int64_t tokens = target.batch > kMaxNarrowBatch ? ceil_div(target.batch, target.workers) : 1;
    return std::bit_floor(static_cast<unsigned>(std::clamp<int64_t>(most, 1, tokens)));
  }
  /// The columns of one strip that fill a ring stage. Lossless weights take as many as plain ones, and so add alike.
  [[nodiscard]] int64_t page_columns(const abi::WeightFormat& format) const {
    return page_bytes / (2 * std::bit_ceil(static_cast<unsigned>(format.bits())));
  }
  [[nodiscard]] bool is_float(const View& view) const { return tensors[view.tensor].type == DType::kF32; }
};

/// Every point of a grid, last axis fastest.
std::vector<Coordinates> enumerate(const std::vector<Extent>& shape, const Bounds& bounds);

}  // namespace megaloom
