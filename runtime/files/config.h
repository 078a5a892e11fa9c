#pragma once

#include <optional>

#include "manifest/checkpoint_rules.h"
#include "runtime/files/json.h"

namespace megaloom::runtime {

/// A model's config.json and generation_config.json.
struct ConfigFiles {
  JsonField model;
  JsonField generation = model;           ///< as in transformers, config.json stands in where the folder has none
  std::optional<JsonField> quantization;  ///< a file that ModelOpt or GPTQ wrote beside them

  static ConfigFiles read(const std::filesystem::path& folder);

  [[nodiscard]] bool is_multimodal() const { return static_cast<bool>(model["text_config"]); }
  /// The first of these keys that is set, or else the last. In a key, "a.b" is a member of an object, "a|b.c" is a
  /// member of the first object that is not empty, and "generation_config.a" is in that file.
  /// A multimodal model's keys are those of its text_config, except for a few that the wrapper has first.
  [[nodiscard]] JsonField find(const std::vector<std::string>& keys) const;
};

/// One text for all spellings of a value. Fractions are float32, a list of different numbers is a set, a list of one is
/// its item, and whatever is empty is "null".
std::string canonical(const JsonField& field);
std::string canonical(double number);

/// Refuses, by key, a folder whose config is not the one that the kernels were built for. A single file, or a folder
/// without config.json, has nothing to compare.
void check_config(const std::filesystem::path& folder_or_file, const CheckpointRules& rules);

/// Whether a file is there. A link whose target is gone counts: that is a broken download.
bool is_listed(const std::filesystem::path& path);

}  // namespace megaloom::runtime
