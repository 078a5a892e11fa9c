#pragma once

#include <memory>

#include "core/ops/operator.h"

namespace megaloom {

/// A user's device function. Its sizes are expressions of its knobs, and are rounded up.
struct CustomTile {
  static constexpr int kMostInputs = 10;

  struct Knob {
    std::string name;
    std::vector<std::string> choices;  ///< whole numbers, the default first
  };
  struct Read {
    bool whole_sequence = false;        ///< or only the task's own token
    std::optional<Expression> columns;  ///< task i reads the i-th block of so many; with none, all
  };

  std::string file;  ///< for messages; safe inside a string literal
  std::string source;
  std::string function;
  std::vector<Knob> knobs;
  std::vector<std::pair<std::string, float>> constants;
  Expression tasks;  ///< for each token
  std::vector<Read> reads;
  Expression written_columns;
  Expression scratch_floats = Expression::constant(0);
};

/// It has no reference: a graph that holds one is held against its own example.
struct Custom {
  static constexpr const char* kName = "custom";

  View output;
  std::vector<View> operands;
  std::shared_ptr<const CustomTile> code;

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
