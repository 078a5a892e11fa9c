#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "manifest/arch.h"
#include "profiler/simulator/terms.h"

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

/// What the simulator knows of a card. Times are nanoseconds.
struct Calibration {
  std::string name;
  int workers = 132;
  Arch arch;
  bool is_calibrated = true;  ///< or else its times are Hopper's, scaled by published rates
  std::int64_t memory_bytes = 0;
  double bytes_per_ns = 0;

  double launch = 0;    ///< of a kernel, outside its step
  double start = 0;     ///< of a step, until its loaders run
  double swept_kb = 0;  ///< for an SM to poison a kilobyte of the mailbox
  double copy_latency = 0;
  double unfairness = 0;               ///< the mean of a copy's further, random delay
  double unfair_backlog = 0;           ///< and more of that, as a share of memory's queue
  double traffic_kb = 0;               ///< that the streams lose for a kilobyte of activations, which also cross L2
  double sm_kb = 0;                    ///< for a kilobyte to enter one SM
  double in_data_hop = 0;              ///< from a producer's last store until it can be read
  double fence = 0;                    ///< before a counter is raised
  double counter_hop = 0;              ///< for a consumer to see that
  double kernel_hop = 0;               ///< in place of those two, between kernels
  double read_backlog = 0;             ///< the share of memory's queue that reading inputs waits for
  double fence_backlog = 0;            ///< and that a fence does
  double claim = 0;                    ///< from asking a ready queue until the loader has the task
  double next_task = 0;                ///< from the end of one until the next is picked up
  double first_use = 0;                ///< of an operator's code on an SM
  std::map<std::string, Terms> tiles;  ///< by kind; the nameless one stands for any other
  Link link;

  [[nodiscard]] Chip chip() const { return {workers, arch}; }
  /// The least time for one of `kTokenKb`, by the published rate of the tensor cores. 0 for a card that is not known.
  [[nodiscard]] double least_token_kb() const;

  /// A kind that it lacks loses its last word, until one is known.
  [[nodiscard]] const Terms& rates_of(std::string kind) const {
    while (!kind.empty() && !tiles.contains(kind))
      kind.resize(kind.rfind(' ') == std::string::npos ? 0 : kind.rfind(' '));
    return tiles.at(kind);
  }
};

/// Those that belong to no tile, with their names in a file.
inline constexpr auto kCardTimes = std::to_array<std::pair<const char*, double Calibration::*>>({
    {"launch", &Calibration::launch},
    {"start", &Calibration::start},
    {"swept_kb", &Calibration::swept_kb},
    {"copy_latency", &Calibration::copy_latency},
    {"unfairness", &Calibration::unfairness},
    {"unfair_backlog", &Calibration::unfair_backlog},
    {"traffic_kb", &Calibration::traffic_kb},
    {"sm_kb", &Calibration::sm_kb},
    {"in_data_hop", &Calibration::in_data_hop},
    {"fence", &Calibration::fence},
    {"counter_hop", &Calibration::counter_hop},
    {"kernel_hop", &Calibration::kernel_hop},
    {"read_backlog", &Calibration::read_backlog},
    {"fence_backlog", &Calibration::fence_backlog},
    {"claim", &Calibration::claim},
    {"next_task", &Calibration::next_task},
    {"first_use", &Calibration::first_use},
});

/// A card's flag, such as "h100", or a file from `calibrate`. With no name, an H100.
Calibration open_calibration(const std::string& target, const Link& link = {});
std::string to_json(const Calibration& card);

/// Where `calibrate` keeps its result for a GPU of this name, if there is a cache.
std::optional<std::filesystem::path> calibration_path(const std::string& device);
/// That result, or else the nearest bundled one.
Calibration calibration_for(const std::string& device, const Arch& arch);

}  // namespace megaloom
