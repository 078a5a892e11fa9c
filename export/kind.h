#pragma once

#include <nlohmann/json_fwd.hpp>

#include "manifest/package.h"
#include "workloads/workload.h"

namespace megaloom {

/// The fields of self_test::Expectation that the reference decides.
struct Expected {
  std::vector<float> values;
  std::vector<std::vector<int>> routes;
  std::string fields;  ///< the last ones, as source

  /// Rounded, so that processors that sum in another order nearly always write the same bytes.
  void add_rounded(std::span<const float> more) {
    std::ranges::transform(more, std::back_inserter(values), round_to_bf16);
  }
};

/// All that differs between the bundle of a language model and that of a program.
struct BundleKind {
  std::map<std::string, std::string> own_sources;  ///< and their places in the bundle
  std::size_t most_kernels;
  /// Of the largest step, unless the user names one. `planned` is the default batch, or the largest that was tuned.
  int (*usual_batch)(const Graph& graph, int planned);
  Expected (*expect)(const Workload& workload, const Package& package);
  /// Adds its keys to manifest.json.
  void (*describe)(const Workload& workload, const Package& package, nlohmann::ordered_json& manifest);
};

BundleKind language_model_bundle();
BundleKind program_bundle();
inline BundleKind kind_of(const Workload& workload) {
  return workload.graph.is_decoder() ? language_model_bundle() : program_bundle();
}

}  // namespace megaloom
