#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "manifest/arch.h"
#include "manifest/error.h"
#include "manifest/pools.h"
#include "manifest/stored_weight.h"

namespace megaloom {

/// All that the runtime knows about a compiled kernel. It holds offsets, never addresses.
struct Manifest {
  enum class Space : std::uint8_t { kNone, kWeights, kCache, kExchange, kWorkspace, kMailbox };

  struct Tensor {
    std::string name;
    Space space = Space::kNone;
    std::int64_t offset = 0;
    std::int64_t row_stride = 0;
    std::int64_t bytes = 0;  ///< of an input or an output
  };

  /// A checkpoint tensor, and where it goes.
  struct Weight {
    std::string name;
    std::vector<std::int64_t> shape;
    std::int64_t offset = 0;
    abi::WeightPlace place{};
    abi::Noise noise{};
    bool transposed = false;
    bool is_optional = false;  ///< its noise serves if a checkpoint lacks it
    int split_axis = -1;       ///< along which rank r takes the r-th piece of the size in `place`
  };

  struct Constant {
    std::int64_t offset = 0;
    std::vector<float> values;
  };

  struct Operand {
    int tensor = -1;
    std::int64_t offset = 0;
    int rank = -1;  ///< whose tensor it is, if not one's own
    /// If not 0, the kernel gets a tensor map of so many columns in place of their address.
    int mapped_columns = 0;
    int box_rows = 0;
  };

  struct Operator {
    std::string name;
    abi::Operator record{};
    int rank = 0;  ///< of its grid
    std::vector<Operand> operands;
    int strided = -1;  ///< a pool whose strides follow them
  };

  struct Launch {
    std::string entry;
    int blocks = 0;
    int first_task = 0;
    int turns = 0;
  };

  Chip chip;
  std::string variant;  ///< sets its files apart from those of a bundle's other cards
  int batch = 0;
  bool takes_chunks = false;       ///< several tokens of a step may belong to one sequence
  std::vector<int> devices = {0};  ///< of each rank: all the same, or all different
  bool persistent = true;          ///< one cooperative launch; else a chain of dependent ones
  int threads = 0;
  int shared_bytes = 0;
  int ring_pages = 0;
  int pages_in_flight = 0;
  int operands = 0;  ///< that every operator has room for

  std::string weight_layout;  ///< kernels with the same one can share loaded weights
  std::int64_t weight_bytes = 0;
  std::vector<Weight> weights;
  std::vector<Constant> constants;

  int vocabulary = 0;  ///< 0 for a program
  int window = 0;      ///< the most positions that any layer sees; 0 for all
  std::vector<Pool> pools;
  int kv_page_tokens = 0;
  std::int64_t workspace_bytes = 0;
  std::int64_t mailbox_row_bytes = 0;
  std::int64_t mailbox_swept_bytes = 0;
  std::vector<Tensor> tensors;

  std::vector<Operator> operators;
  std::vector<abi::Task> tasks;
  std::vector<abi::Link> links;
  std::vector<abi::Gate> gates;
  int queue_shards = 1;
  std::vector<std::string> counters;  ///< their events' names
  std::vector<Launch> launches;

  /// An input or an output.
  [[nodiscard]] const Tensor& exchanged(const std::string& name) const {
    const auto found = std::ranges::find_if(
        tensors, [&](const Tensor& tensor) { return tensor.space == Space::kExchange && tensor.name == name; });
    require(found != tensors.end(), "the kernel has no input or output named ", name);
    return *found;
  }
  /// Whether its pools are only keys and values, of one shape.
  [[nodiscard]] bool has_uniform_cache() const {
    return std::ranges::all_of(pools, [this](const Pool& pool) {
      return pool.kind <= Pool::Kind::kValues && pool.heads == pools.front().heads && pool.width == pools.front().width;
    });
  }
  [[nodiscard]] bool shares_gpu() const { return devices.front() == devices.back(); }
};

/// A compiled kernel, for one kind of device.
struct Kernel {
  Manifest manifest;
  std::string image;
};

}  // namespace megaloom
