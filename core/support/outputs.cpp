#include "core/support/outputs.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "core/support/error.h"
#include "core/support/files.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::path(".") / path, ignored);
}

std::string start_of(const fs::path& path) {
  std::string start(1 << 16, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return start;
}

/// Safetensors, whose header follows its 8-byte length.
bool holds_weights(const std::string& start) {
  return start.find(std::string_view("\0\0\0\0{", 5)) == 4 && start.find(".weight\"") != std::string::npos;
}

/// By the names that Hugging Face gives, since people also keep their own outputs beside a model.
bool lies_in_checkpoint(const fs::path& path) {
  constexpr std::array kNames = {"config.json",
                                 "generation_config.json",
                                 "*.index.json",
                                 "model.safetensors",
                                 "*-of-*.safetensors",
                                 "pytorch_model*.bin",
                                 "adapter_config.json",
                                 "tokenizer.*",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "vocab.*",
                                 "merges.txt",
                                 "chat_template.*"};
  const auto matches = [&](const char* name) { return fnmatch(name, path.filename().c_str(), 0) == 0; };
  std::error_code ignored;
  return std::ranges::any_of(kNames, matches) && (fs::exists(path.parent_path() / "config.json", ignored) ||
                                                  fs::exists(path.parent_path() / "adapter_config.json", ignored));
}

[[noreturn]] void refuse_output(const std::string& path, const char* why) {
  throw InputError("{}: {}; choose another name for the output", path, why);
}

}  // namespace

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored) || resolved(first) == resolved(second);
}

void check_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  constexpr const char* kInUse = "this command already reads or writes that file";
  std::error_code ignored;
  std::set<fs::path> taken;
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const std::string& path = *output;
    if (path.empty() || fs::is_other(path, ignored)) continue;
    if (fs::is_directory(path, ignored)) refuse_output(path, "cannot be written: it is a folder");
    if (!taken.insert(resolved(path)).second) refuse_output(path, kInUse);
    const bool exists = fs::exists(path, ignored);
    const auto is_path = [&](const std::string& other) { return fs::equivalent(other, path, ignored); };
    if (exists && (std::any_of(outputs.begin(), output, is_path) || std::ranges::any_of(inputs, is_path)))
      refuse_output(path, kInUse);
    const std::string start = start_of(path);
    if (start.starts_with("SQLite format 3")) refuse_output(path, "is a database");
    if (holds_weights(start) || (exists && (lies_in_checkpoint(path) || lies_in_checkpoint(resolved(path)))))
      refuse_output(path, "is part of a model's checkpoint");
    if (access(exists ? path.c_str() : (fs::path(".") / path).parent_path().c_str(), W_OK) != 0)
      throw InputError("{}: cannot be written: {}", path, std::generic_category().message(errno));
  }
}

void write_output(const fs::path& path, std::string_view contents, const std::vector<std::string>& inputs) {
  check_outputs({path}, inputs);
  write_file(path, contents);
}

}  // namespace megaloom
