#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/support/numeric.h"
#include "manifest/weight_format.h"

namespace megaloom {

/// The largest value that each symbol takes at run time.
using Bounds = std::map<std::string, int64_t>;

/// A size: a constant, or a symbol whose value arrives with each launch.
struct Extent {
  Extent(int64_t constant) : size(constant) {}  // NOLINT(google-explicit-constructor): shapes read as {tokens, 64}
  explicit Extent(const char* name, int64_t per = 1) : symbol(name), divisor(per) {}

  [[nodiscard]] int64_t at(const Bounds& bounds) const {
    return symbol.empty() ? size : ceil_div(bounds.at(symbol), divisor);
  }
  [[nodiscard]] std::string text() const {
    if (symbol.empty()) return std::to_string(size);
    return divisor == 1 ? symbol : symbol + "/" + std::to_string(divisor);
  }
  bool operator==(const Extent&) const = default;

  int64_t size = 0;
  std::string symbol;
  int64_t divisor = 1;  ///< of the symbol, rounding up
};

inline constexpr const char* kTokens = "tokens";
inline constexpr const char* kSequences = "sequences";
inline constexpr const char* kContext = "context";

enum class DType : std::uint8_t { kBf16, kF32, kI32, kFp8 };
constexpr int64_t size_of(DType type) { return type == DType::kFp8 ? 1 : (type == DType::kBf16 ? 2 : 4); }

enum class TensorKind : std::uint8_t {
  kInput,
  kOutput,
  kActivation,
  kWeight,    ///< from a checkpoint: a matrix [rows, columns] or a vector
  kConstant,  ///< float32 values that the graph itself holds
  kCache,     ///< outlives the step: [sequences, heads, context, width], or a state with fixed rows for a context
  kTable,     ///< an activation that steers later tasks. Not all its readers are awaited, so its memory is its own
};

/// How ranks divide a weight among them.
enum class Split : std::uint8_t {
  kNone,
  kRows,
  kColumns,
  kVocabulary,  ///< rows, in shares of whole vectors, of which the last may be short
};

/// One checkpoint tensor inside a weight. Fusion stacks several in one weight.
struct WeightPart {
  std::string name;
  int64_t rows = 0;  ///< a vector's elements count as rows
  int64_t first_row = 0;
  bool interleaved = false;  ///< takes 8 of every 16 rows, as gate and up do
  /// Of its random stand-in.
  float mean = 0;
  float spread = 0;
  std::vector<int64_t> shape;  ///< as it is stored
  bool transposed = false;     ///< a matrix that is stored as [columns, rows]
  Split split = Split::kNone;  ///< once a graph is sharded, `rows` and the tensor's width are one rank's
  bool is_gaussian = false;
  bool is_optional = false;  ///< the stand-in serves if a checkpoint lacks it
  bool packs_badly = false;
  bool is_buffer = false;  ///< as PyTorch says of what is stored and not counted as a parameter
};

/// Rows of activations are padded with zeros to whole 16-byte vectors of bfloat16.
inline constexpr int64_t kRowAlignment = 8;
/// Matrices are stored as square tensor-core fragments.
inline constexpr int64_t kFragment = 16;

struct Tensor {
  std::string name;
  TensorKind kind = TensorKind::kActivation;
  DType type = DType::kBf16;
  std::vector<Extent> shape;
  std::vector<WeightPart> parts;
  std::vector<float> values;
  abi::WeightFormat format{};  ///< of a matrix

  [[nodiscard]] int64_t width() const { return shape.size() > 1 || shape[0].symbol.empty() ? shape.back().size : 1; }
  [[nodiscard]] bool is_fixed() const { return kind == TensorKind::kWeight || kind == TensorKind::kConstant; }
  [[nodiscard]] bool is_matrix() const { return kind == TensorKind::kWeight && shape.size() > 1; }
  /// Whether it is a cache that each step overwrites, and that does not grow with the context.
  [[nodiscard]] bool is_state() const { return kind == TensorKind::kCache && shape[2].symbol.empty(); }
  /// Stored bytes of one token, padding included. For a cache, of one position of one sequence.
  [[nodiscard]] int64_t row_bytes() const;
  /// Of an activation, an input or an output.
  [[nodiscard]] int64_t rows(const Bounds& bounds) const { return shape[0].at(bounds); }
  /// Stored bytes of a weight or a constant.
  [[nodiscard]] int64_t packed_bytes() const;
};

using TensorId = int;

/// Some columns of a tensor. Consumers of stacked products read their share through one.
struct View {
  TensorId tensor = -1;
  int64_t offset = 0;
  int64_t width = 0;

  explicit operator bool() const { return tensor >= 0; }
  bool operator==(const View&) const = default;
};

}  // namespace megaloom
