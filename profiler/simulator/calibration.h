#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace megaloom {

/// Between two GPUs. These are assumed or given by the user, and never measured.
struct Link {
  double bytes_per_ns = 450;  ///< that one GPU sends to all others: NVLink 4's nominal rate
  double latency = 2000;

  bool operator==(const Link&) const = default;
};

/// What a link adds to the name of the simulator's timer: nothing for the default. And back, from a text that holds it.
std::string link_suffix(const Link& link);
Link link_named_in(const std::string& text);

/// What the simulator knows of a card. Times are nanoseconds. The defaults are from `calibrate` on an H200: the
/// H100 has the same processor, and differs in its memory.
struct Calibration {
  std::string name;
  int workers = 132;
  std::int64_t memory_bytes = 0;
  double bytes_per_ns = 0;

  double copy_latency = 743;
  double launch = 4329;
  /// From a producer's last store until its consumer has the data.
  double in_data_hop = 215;
  double counter_hop = 1527;
  double kernel_hop = 1112;
  double claim = 379;            ///< from asking a ready queue until the loader has the task
  double task = 598;             ///< a task's work outside its pages
  double attention_task = 4891;  ///< the same for attention
  double task_token = 321;       ///< more for each further token that a task takes in turn, or stages
  double page = 222;             ///< a page's work, whatever its size
  double weight_ns_per_kb = 1.47;
  double cache_ns_per_kb = 8.41;
  double token_ns_per_kb = 0.197;  ///< the tensor cores' time on a kilobyte of weights, for each token
  Link link;
};

/// Those that `calibrate` fits, with their names in a file.
inline constexpr std::array<std::pair<const char*, double Calibration::*>, 13> kFittedTimes = {{
    {"copy_latency", &Calibration::copy_latency},
    {"launch", &Calibration::launch},
    {"in_data_hop", &Calibration::in_data_hop},
    {"counter_hop", &Calibration::counter_hop},
    {"kernel_hop", &Calibration::kernel_hop},
    {"claim", &Calibration::claim},
    {"task", &Calibration::task},
    {"attention_task", &Calibration::attention_task},
    {"task_token", &Calibration::task_token},
    {"page", &Calibration::page},
    {"weight_ns_per_kb", &Calibration::weight_ns_per_kb},
    {"cache_ns_per_kb", &Calibration::cache_ns_per_kb},
    {"token_ns_per_kb", &Calibration::token_ns_per_kb},
}};

/// "h100", "h200", or a file from `calibrate`. With no name, an H100.
Calibration open_calibration(const std::string& target, const Link& link = {});
std::string to_json(const Calibration& card);

/// Where `calibrate` keeps its result for a GPU of this name, if there is a cache.
std::optional<std::filesystem::path> calibration_path(const std::string& device);
/// That result, or else the nearest bundled one.
Calibration calibration_for(const std::string& device);

}  // namespace megaloom
