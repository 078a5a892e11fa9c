#include "codegen/cache.h"

#include <map>
#include <mutex>
#include <sstream>

#include "codegen/embedded.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

// An entry is a line with the checksum and the log's size, then the log, then the image.

std::string serialize(const Binary& binary) {
  const std::string body = binary.log + binary.image;
  return fmt::format("{} {}\n{}", fingerprint(body), binary.log.size(), body);
}

std::optional<Binary> parse(const std::string& entry) {
  const std::size_t line_end = entry.find('\n');
  if (line_end == std::string::npos) return std::nullopt;
  std::size_t log_size = 0;
  std::string checksum;
  std::istringstream(entry.substr(0, line_end)) >> checksum >> log_size;
  const std::string body = entry.substr(line_end + 1);
  if (checksum != fingerprint(body) || log_size > body.size()) return std::nullopt;
  return Binary{body.substr(log_size), body.substr(0, log_size), true};
}

/// Threads that need the same kernel wait for the first to compile it.
std::mutex& lock_for(const std::string& entry) {
  static std::mutex guard;
  static std::map<std::string, std::mutex> locks;
  const std::scoped_lock lock(guard);
  return locks[entry];
}

}  // namespace

std::optional<std::filesystem::path> cache_folder() {
  if (const auto chosen = environment("MEGALOOM_CACHE")) return *chosen;
  if (const auto shared = user_cache_folder()) return *shared / "megaloom";
  return std::nullopt;
}

const std::string& library_fingerprint() {
  static const std::string kFingerprint =
      fingerprint(join(embedded_files(), "\n", [](const EmbeddedFile& file) { return file.contents; }));
  return kFingerprint;
}

Binary cached(const std::string& recipe, const std::function<Binary()>& build) {
  const auto folder = cache_folder();
  if (!folder) return build();
  const std::filesystem::path path = *folder / (library_fingerprint() + "-" + fingerprint(recipe));
  const std::scoped_lock turn(lock_for(path));
  if (auto found = parse(read_file(path).value_or(""))) return std::move(*found);
  Binary built = build();
  try {
    make_folder(*folder);
    write_file(path, serialize(built));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `doctor` reports a cache that cannot be written
  }
  return built;
}

}  // namespace megaloom
