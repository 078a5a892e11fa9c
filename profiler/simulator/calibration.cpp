#include "profiler/simulator/calibration.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "codegen/cache.h"
#include "core/ir/cards.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "profiler/simulator/hopper_times.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr int kCalibrationVersion = 2;

double read_time(const JsonField& field) {
  const double time = field.number();
  if (time < 0) field.refuse("is negative; run calibrate again");
  if (time > 1e6) field.refuse("is over a millisecond; run calibrate again");
  return time;
}

/// Version 1 had fewer times, which stood for more. Each scales those that it stood for, by its ratio to what version 1
/// took for Hopper.
void scale_by_version_1(const JsonField& root, Calibration& card) {
  const auto ratio = [&](const char* name, double usual) { return read_time(root[name]) / usual; };
  card.copy_latency *= ratio("copy_latency", 743);
  for (double* time : {&card.launch, &card.start}) *time *= ratio("launch", 4329);
  card.in_data_hop *= ratio("in_data_hop", 215);
  for (double* time : {&card.fence, &card.counter_hop}) *time *= ratio("counter_hop", 1527);
  card.kernel_hop *= ratio("kernel_hop", 1112);
  card.claim *= ratio("claim", 379);
  for (auto& [kind, rates] : card.tiles) {
    const bool attends = kind.ends_with("attention");
    rates[kTask] *= attends ? ratio("attention_task", 4891) : ratio("task", 598);
    rates[kTurn] *= ratio("task_token", 321);
    rates[kStage] *= ratio("page", 222);
    rates[kStreamedKb] *= attends ? ratio("cache_ns_per_kb", 8.41) : ratio("weight_ns_per_kb", 1.47);
    rates[kTokenKb] *= ratio("token_ns_per_kb", 0.197);
  }
}

Calibration read_calibration(const JsonField& root) {
  const std::int64_t version = root["version"].integer(1, INT32_MAX);
  if (version > kCalibrationVersion) root["version"].refuse("is newer than this Megaloom reads; upgrade Megaloom");
  Calibration card = hopper_times();
  card.name = root["name"].text();
  card.workers = static_cast<int>(root["workers"].integer(1, 1024));
  if (root["capability"]) card.arch = Card::arch_of(static_cast<int>(root["capability"].integer(1, 1000)));
  card.memory_bytes = root["memory_bytes"].integer(1, std::int64_t{1} << 50);
  card.bytes_per_ns = root["bytes_per_ns"].positive();
  if (card.bytes_per_ns < 1) root["bytes_per_ns"].refuse("is under 1 GB/s; run calibrate again");
  if (version == 1) {
    scale_by_version_1(root, card);
    return card;
  }
  for (const auto& [name, field] : kCardTimes) card.*field = read_time(root[name]);
  for (const std::string& kind : root["tiles"].keys()) {
    for (std::size_t term = 0; term < kTerms.size(); ++term)
      card.tiles[kind].at(term) = read_time(root["tiles"][kind][kTerms.at(term).name]);
  }
  return card;
}

Calibration bundled(const Card& known) {
  // Of a Hopper SM's rate: the most that is assumed of mma.sync, on any card.
  constexpr double kWarpShare = 0.6;
  const auto sm_rate = [](const Card& one) { return one.teraflops / one.sms; };
  const double hopper_rate = sm_rate(cards().front());
  Calibration card = hopper_times();
  card.name = known.name;
  card.workers = known.sms;
  card.arch = known.arch();
  card.is_calibrated = card.arch.has_wgmma;
  card.memory_bytes = std::int64_t{known.gigabytes} << 30;
  card.bytes_per_ns = known.bytes_per_ns;
  for (auto& [kind, rates] : card.tiles) {
    if (!card.is_calibrated && kind.starts_with("wide_linear"))
      rates[kTokenKb] *= hopper_rate / std::min(sm_rate(known), kWarpShare * hopper_rate);
  }
  return card;
}

Calibration find_calibration(const std::string& target) {
  if (const Card* known = find_card(target.empty() ? "h100" : target)) return bundled(*known);
  if (std::error_code ignored; !std::filesystem::exists(target, ignored))
    throw InputError("--target {} is not known; choose from {}, or give a file from calibrate", target, card_flags());
  return read_calibration(JsonField::read(target));
}

}  // namespace

double Calibration::least_token_kb() const {
  constexpr double kFlops = 1024;  // two for each bfloat16
  const Card& known = nearest_card(name, arch.capability);
  return name.find(known.name) == std::string::npos ? 0 : kFlops * known.sms / (known.teraflops * 1e3);
}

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
  if (card.arch != Arch()) object["capability"] = card.arch.capability;
  for (const auto& [name, field] : kCardTimes) object[name] = card.*field;
  for (const auto& [kind, rates] : card.tiles) {
    for (std::size_t term = 0; term < kTerms.size(); ++term)
      object["tiles"][kind][kTerms.at(term).name] = rates.at(term);
  }
  return object.dump(2) + "\n";
}

std::optional<std::filesystem::path> calibration_path(const std::string& device) {
  const auto folder = cache_folder();
  return folder ? std::optional(*folder / ("calibration-" + fingerprint(device) + ".json")) : std::nullopt;
}

Calibration calibration_for(const std::string& device, const Arch& arch) {
  const auto path = calibration_path(device);
  if (std::error_code ignored; path && std::filesystem::exists(*path, ignored)) return open_calibration(*path);
  return bundled(nearest_card(device, arch.real_capability()));
}

}  // namespace megaloom
