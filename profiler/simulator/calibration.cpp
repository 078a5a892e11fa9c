#include "profiler/simulator/calibration.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "codegen/cache.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

/// From `calibrate` on an H200. The two cards share a processor, and differ in their memory.
Calibration hopper(const char* name, std::int64_t memory_bytes, double bytes_per_ns) {
  return {.name = name,
          .workers = 132,
          .memory_bytes = memory_bytes,
          .bytes_per_ns = bytes_per_ns,
          .copy_latency = 743,
          .launch = 4329,
          .in_data_hop = 215,
          .counter_hop = 1527,
          .kernel_hop = 1112,
          .claim = 379,
          .task = 598,
          .attention_task = 4891,
          .task_token = 321,
          .page = 222,
          .weight_ns_per_kb = 1.47,
          .cache_ns_per_kb = 8.41,
          .token_ns_per_kb = 0.197};
}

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

Calibration find_calibration(const std::string& target) {
  if (target.empty() || lower_case(target) == "h100") return hopper("H100", std::int64_t{79} << 30, 3200);
  if (lower_case(target) == "h200") return hopper("H200", std::int64_t{139} << 30, 4600);
  if (std::error_code ignored; std::filesystem::exists(target, ignored))
    return read_calibration(JsonField::read(target));
  throw InputError("--target {} is not known; choose h100 or h200, or give a file from calibrate", target);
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
  Calibration card = find_calibration(target);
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
