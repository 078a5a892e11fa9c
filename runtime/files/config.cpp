#include "runtime/files/config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace fs = std::filesystem;
namespace {

JsonField member(const JsonField& object, const std::string& key) {
  if (const std::size_t dot = key.find('.'); dot != std::string::npos)
    return member(member(object, key.substr(0, dot)), key.substr(dot + 1));
  const std::size_t bar = key.find('|');
  const JsonField first = object[key.substr(0, bar)];
  return bar == std::string::npos || canonical(first) != "null" ? first : member(object, key.substr(bar + 1));
}

JsonField member_of_text_model(const JsonField& root, const std::string& key) {
  constexpr std::array kOfWrapper = {"architectures",       "auto_map.",    "compression_config",
                                     "quantization_config", "eos_token_id", "tie_word_embeddings"};
  const JsonField text = root["text_config"];
  if (!text) return member(root, key);
  const bool is_outside = key == "model_type" ? !text[key] : std::ranges::any_of(kOfWrapper, [&](const char* start) {
    return key.starts_with(start) && member(root, key);
  });
  return member(is_outside ? root : text, key);
}

double number_in(const std::string& text) {
  double number = NAN;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Nothing if the config meets the expectation.
std::optional<std::string> difference(const ConfigFiles& files, const CheckpointRules::Expectation& expectation) {
  std::string said;
  std::string last_named;
  for (const auto& [keys, value, if_absent, if_null, overridden_by, or_more] : expectation.any_of) {
    if (!overridden_by.empty() && files.find({overridden_by})) continue;
    const JsonField field = files.find(keys);
    const std::string& unset = field.is_absent() ? if_absent : if_null;
    const std::string found = field ? canonical(field) : unset;
    if (found == value || (or_more && number_in(found) > number_in(value))) return std::nullopt;
    if (std::exchange(last_named, field.name()) == field.name()) continue;
    said += concat(said.empty() ? "" : ", and ", field.name(), " is ", field.is_absent() ? "not set" : field.dump(),
                   " in ", fs::path(field.file()).filename().string(), " (built for ", value.substr(0, 60),
                   or_more ? " or more)" : ")");
  }
  return said;
}

}  // namespace

ConfigFiles ConfigFiles::read(const fs::path& folder) {
  ConfigFiles files = {JsonField::read(folder / "config.json")};
  if (const fs::path path = folder / "generation_config.json"; is_listed(path))
    files.generation = JsonField::read(path);
  for (const char* name : {"quantize_config.json", "hf_quant_config.json"}) {
    if (is_listed(folder / name)) files.quantization = JsonField::read(folder / name);
  }
  return files;
}

JsonField ConfigFiles::find(const std::vector<std::string>& keys) const {
  constexpr std::string_view kGeneration = "generation_config.";
  JsonField field = model;
  for (const std::string& key : keys) {
    field = key.starts_with(kGeneration) ? member(generation, key.substr(kGeneration.size()))
                                         : member_of_text_model(model, key);
    if (field) break;
  }
  return field;
}

std::string canonical(double number) {
  if (number == std::floor(number) && std::abs(number) < 1e15) return std::to_string(std::llround(number));
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), static_cast<float>(number)).ptr};
}

std::string canonical(const JsonField& field) {
  if (field.is_number()) return canonical(field.number());
  if (field.is_text()) return field.text();
  if (!field.is_list()) return !field || field.dump() == "{}" ? "null" : field.dump();
  std::vector<std::string> items;
  for (const JsonField& item : field.items()) items.push_back(canonical(item));
  if (std::ranges::all_of(field.items(), &JsonField::is_number)) {
    const std::set<std::string> different(items.begin(), items.end());
    if (different.size() == items.size()) items.assign(different.begin(), different.end());
  }
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return items.empty() ? "null" : text;
}

void check_config(const fs::path& folder_or_file, const CheckpointRules& rules) {
  if (rules.config.empty() || !is_listed(folder_or_file / "config.json")) return;
  const ConfigFiles files = ConfigFiles::read(folder_or_file);
  std::string differences;
  for (const CheckpointRules::Expectation& expectation : rules.config) {
    if (const auto said = difference(files, expectation)) differences += *said + "; ";
  }
  require(differences.empty(), folder_or_file.string(), ": these kernels are for another config: ", differences,
          "export them for this checkpoint");
}

bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace megaloom::runtime
