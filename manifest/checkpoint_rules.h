#pragma once

#include <string>
#include <vector>

#include "manifest/weight_format.h"

namespace megaloom {

/// What loading must know about a model. It is data, so that the runtime names no model.
struct CheckpointRules {
  /// A weight whose name holds `used` may be stored with `stored` in that place. An empty `used` makes it a prefix.
  /// Aliases combine, and a tensor under the weight's own name comes first.
  struct Alias {
    std::string used;
    std::string stored;
  };

  /// The weights MODULE.0.PART, MODULE.1.PART and so on may be stored as one tensor, MODULE.`stored`, of shape
  /// [experts, rows of all parts, columns].
  struct FusedExperts {
    std::string stored;
    std::vector<std::string> parts;
    /// Or of shape [experts, columns, rows], in which the parts take turns row by row. Biases are then in
    /// `stored`_bias, and MXFP4 weights in `stored`_blocks and _scales.
    bool takes_turns = false;
  };

  /// Two names of one weight. A checkpoint may hold either, or both if they are equal.
  struct Tie {
    std::string used;
    std::string twin;
  };

  /// A value in a checkpoint's config. Keys and values are spelt as runtime/files/config.h describes.
  struct Setting {
    std::vector<std::string> keys;  ///< the first that is set counts
    std::string value;
    std::string if_absent = "null";
    std::string if_null = "null";
    std::string overridden_by;  ///< a key beside which this setting does not count
    bool or_more = false;
  };

  /// Something that the kernels were built for, with each way in which a config can say it.
  struct Expectation {
    std::vector<Setting> any_of;
  };

  /// What a config declares of quantized weights.
  struct Quantization {
    std::vector<abi::WeightFormat> formats;
    int gptq_version = 0;          ///< 1 stores zero points less one
    bool has_zero_points = false;  ///< all its INT4 weights, even in a layout where they could be left out
  };

  std::vector<Alias> aliases;
  std::vector<FusedExperts> fused_experts;
  std::vector<Tie> ties;
  std::vector<std::string> ignored;   ///< how the names of tensors that are no weights end
  std::vector<std::string> left_out;  ///< how those of other models begin, such as a vision tower's
  std::vector<std::string>
      borrowed;                ///< a drafter's weights that its model's checkpoint supplies, if its own lacks them
  bool allows_unused = false;  ///< the kernels run only a part of the model
  std::vector<Expectation> config;
  Quantization quantization;  ///< unless a checkpoint has a config of its own
  bool rounds = false;        ///< weights that are not quantized may be, as they are loaded
};

}  // namespace megaloom
