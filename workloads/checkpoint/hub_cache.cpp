#include "workloads/checkpoint/hub_cache.h"

#include <vector>

#include "core/support/files.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

std::optional<fs::path> hub_folder() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment(variable)) return *folder;
  }
  if (const auto home = environment("HF_HOME")) return fs::path(*home) / "hub";
  if (const auto cache = user_cache_folder()) return *cache / "huggingface" / "hub";
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> find_in_hub_cache(const std::string& model_id) {
  const auto hub = hub_folder();
  if (!hub) return std::nullopt;
  std::string repository = "models--";
  for (const char letter : model_id) repository += letter == '/' ? "--" : std::string(1, letter);

  std::error_code ignored;
  const fs::path snapshots = *hub / repository / "snapshots";
  if (const auto main = read_file(*hub / repository / "refs" / "main")) {
    fs::path snapshot = snapshots / main->substr(0, main->find_first_of("\r\n"));
    if (fs::is_directory(snapshot, ignored)) return snapshot;
  }
  // A download by commit leaves no ref.
  const std::vector<fs::path> all(fs::directory_iterator(snapshots, ignored), fs::directory_iterator{});
  if (all.size() == 1) return all.front();
  return std::nullopt;
}

}  // namespace megaloom
