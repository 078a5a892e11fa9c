#pragma once

// What a check reads from a kernel and from the reference, and how far apart the two are.

#include <span>
#include <string>
#include <vector>

#include "core/reference/reference.h"
#include "validate/passages.h"
#include "validate/session.h"

namespace megaloom {

/// A row's logits, or a program's outputs, or what the row left in one of a layer's pools: the values that it
/// appended, or a head of the state.
struct Reading {
  bool has_own_past = false;  ///< the kernel computed all the positions before it
  int row = 0;                ///< of its step
  int position = 0;
  int depth = 0;        ///< the layers that it has come through
  TensorId cache = -1;  ///< none for logits
  std::vector<float> values;
  bool had_empty_state = false;  ///< a recurrent layer before it began its passage with none
  int64_t first_value = 0;       ///< of those in its sequence's cache, as the reference keeps it

  /// "the logits at position 63"
  [[nodiscard]] std::string describe(const Graph& graph) const;
};

using Readings = std::vector<Reading>;

/// Takes a kernel through the steps of a check.
class KernelReader {
 public:
  /// The session takes `at_once` rows at most.
  KernelReader(Residence& residence, Session& session, const Graph& graph, int at_once = kMaxTokensWithoutCache)
      : residence_(residence), session_(session), graph_(graph), at_once_(at_once) {}

  /// All of it. Throws WrongResult if the kernel chooses a token that does not have the largest logit.
  Readings read(std::span<const Passage> passages);

  // The same, a piece at a time.
  void begin(const Passage& passage);
  Readings step(std::span<const Row> rows);

 private:
  [[nodiscard]] bool reads_logits(std::span<const Row> rows, int row) const;
  void add_logits(std::span<const Row> rows, Readings& readings);
  void add_cache_rows(std::span<const Row> rows, Readings& readings);

  Residence& residence_;
  Session& session_;
  const Graph& graph_;
  int at_once_;
  bool is_from_start_ = false;
  bool has_past_ = false;
  int steps_ = 0;
};

class ReferenceReader {
 public:
  ReferenceReader(const Graph& graph, const WeightSource& weights) : reference_(graph, weights) {}

  Reference& reference() { return reference_; }
  /// Takes a step, and returns the readings with its own values in them.
  Readings step(std::span<const Row> rows, Readings wanted);

 private:
  Reference reference_;
};

/// The relative error of each reading.
std::vector<double> errors_of(const Readings& actual, const Readings& expected);
Outputs logits_in(const Readings& readings);

/// |actual - expected| / max(|expected|, least_size); infinite if anything is not finite.
double relative_error(const std::vector<float>& actual, const std::vector<float>& expected, double least_size = 0);

}  // namespace megaloom
