#include "profiler/simulator/calibration.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "codegen/cache.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr int kCalibrationVersion = 1;

Calibration read_calibration(const JsonField& root) {
  if (root["version"].integer(1, INT32_MAX) > kCalibrationVersion)
    root["version"].refuse("is newer than this Megaloom reads; upgrade Megaloom");
  Calibration card = {root["name"].text(), static_cast<int>(root["workers"].integer(1, 1024)),
                      root["memory_bytes"].integer(1, std::int64_t{1} << 50), root["bytes_per_ns"].positive()};
  for (const auto& [name, field] : kFittedTimes) {
    card.*field = root[name].positive();
    if (card.*field > 1e6) root[name].refuse("is over a millisecond; run calibrate again");
  }
  if (card.bytes_per_ns < 1) root["bytes_per_ns"].refuse("is under 1 GB/s; run calibrate again");
  return card;
}

}  // namespace

std::string link_suffix(const Link& link) {
  return link == Link() ? "" : fmt::format(", links of {} GB/s and {} ns", link.bytes_per_ns, link.latency);
}

Link link_named_in(const std::string& text) {
  Link link;
  if (const std::size_t at = text.find(", links of "); at != std::string::npos) {
    std::istringstream words(text.substr(at));
    std::string word;
    words >> word >> word >> word >> link.bytes_per_ns >> word >> word >> link.latency;
  }
  return link.bytes_per_ns > 0 && link.latency > 0 ? link : Link();
}

Calibration open_calibration(const std::string& target, const Link& link) {
  if (target.empty() || lower_case(target) == "h100")
    return {.name = "H100", .memory_bytes = std::int64_t{79} << 30, .bytes_per_ns = 3200, .link = link};
  if (lower_case(target) == "h200")
    return {.name = "H200", .memory_bytes = std::int64_t{139} << 30, .bytes_per_ns = 4600, .link = link};
  if (std::error_code ignored; !std::filesystem::exists(target, ignored))
    throw InputError("--target {} is not known; choose h100 or h200, or give a file from calibrate", target);
  Calibration card = read_calibration(JsonField::read(target));
  card.link = link;
  return card;
}

std::string to_json(const Calibration& card) {
  nlohmann::ordered_json object = {{"version", kCalibrationVersion},
                                   {"name", card.name},
                                   {"workers", card.workers},
                                   {"memory_bytes", card.memory_bytes},
                                   {"bytes_per_ns", card.bytes_per_ns}};
  for (const auto& [name, field] : kFittedTimes) object[name] = card.*field;
  return object.dump(2) + "\n";
}

std::optional<std::filesystem::path> calibration_path(const std::string& device) {
  const auto folder = cache_folder();
  return folder ? std::optional(*folder / ("calibration-" + fingerprint(device) + ".json")) : std::nullopt;
}

Calibration calibration_for(const std::string& device) {
  const auto path = calibration_path(device);
  if (std::error_code ignored; path && std::filesystem::exists(*path, ignored)) return open_calibration(*path);
  return open_calibration(device.find("H200") != std::string::npos ? "h200" : "h100");
}

}  // namespace megaloom
