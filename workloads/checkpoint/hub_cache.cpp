#include "workloads/checkpoint/hub_cache.h"

#include <pwd.h>

#include <regex>
#include <vector>

#include "core/support/files.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

/// Python's expanduser and then expandvars, as huggingface_hub applies them. What is not defined stays as it is.
std::string expand(std::string path) {
  if (path.starts_with('~')) {
    const std::string user = path.substr(1, path.find('/') - 1);
    const passwd* account = getpwnam(user.c_str());  // NOLINT(concurrency-mt-unsafe)
    std::optional<std::string> home = user.empty() ? environment("HOME") : std::nullopt;
    if (account != nullptr) home = account->pw_dir;
    if (home) path.replace(0, user.size() + 1, *home);
  }
  const std::regex variable(R"(\$(?:(\w+)|\{([^}]*)\}))");
  std::string expanded;
  for (std::smatch match; std::regex_search(path, match, variable); path = match.suffix()) {
    const char* value = std::getenv((match.str(1) + match.str(2)).c_str());
    expanded += match.prefix().str() + (value != nullptr ? value : match.str());
  }
  return expanded + path;
}

fs::path hub_folder() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment(variable)) return expand(*folder);
  }
  const std::string cache = environment("XDG_CACHE_HOME").value_or("~/.cache");
  return expand(environment("HF_HOME").value_or(cache + "/huggingface")) + "/hub";
}

}  // namespace

std::optional<fs::path> find_in_hub_cache(const std::string& model_id) {
  const fs::path hub = hub_folder();
  std::string repository = "models--";
  for (const char letter : model_id) repository += letter == '/' ? "--" : std::string(1, letter);

  std::error_code ignored;
  const fs::path snapshots = hub / repository / "snapshots";
  if (const auto main = read_file(hub / repository / "refs" / "main")) {
    fs::path snapshot = snapshots / main->substr(0, main->find_first_of("\r\n"));
    if (fs::is_directory(snapshot, ignored)) return snapshot;
  }
  // A download by commit leaves no ref.
  const std::vector<fs::path> all(fs::directory_iterator(snapshots, ignored), fs::directory_iterator{});
  if (all.size() == 1) return all.front();
  return std::nullopt;
}

}  // namespace megaloom
