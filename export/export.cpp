#include "export/export.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <sstream>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "export/kind.h"
#include "runtime/device/cuda_device.h"

namespace megaloom {
namespace {

Calibration card_of(const BackendChoice& backend) {
  if (!backend.is_gpu()) return open_calibration(backend.target, backend.link);
  const runtime::CudaDevice gpu;
  Calibration card = calibration_for(gpu.name(), gpu.arch());
  std::tie(card.name, card.workers, card.arch, card.link) =
      std::tuple(gpu.name(), gpu.workers(), gpu.arch(), backend.link);
  return card;
}

Buckets choose_buckets(const Workload& workload, const ExportSettings& settings) {
  const Calibration card = card_of(settings.backend);
  if (settings.database.empty()) {
    Target largest = settings.shape.only_target(workload, card.chip());
    if (settings.shape.batches.empty()) largest.batch = kind_of(workload).usual_batch(workload.graph, largest.batch);
    return plan_bundle(workload, settings.pinned, largest, card, settings.chunk);
  }
  Database database(settings.database, Database::Mode::kRead);
  const WinnerQuery query = {settings.backend.is_fallback ? "" : card.name, card.workers, settings.pinned, card.link};
  return winning_buckets(workload, database, query, settings.chunk);
}

/// A target may be a list, unless it names a file.
Buckets choose_for_all_cards(const Workload& workload, ExportSettings settings) {
  std::error_code ignored;
  std::istringstream targets(settings.backend.target);
  const char separator = std::filesystem::exists(settings.backend.target, ignored) ? '\0' : ',';
  std::getline(targets, settings.backend.target, separator);
  Buckets first = choose_buckets(workload, settings);
  while (std::getline(targets, settings.backend.target, separator)) {
    Buckets other = choose_buckets(workload, settings);
    const Plan& largest = other.all.back().plan;
    const Plan& usual = first.all.back().plan;
    if (other.max_sequences != first.max_sequences || largest.target.batch != usual.target.batch ||
        resident_knobs(largest.chosen_knobs()) != resident_knobs(usual.chosen_knobs())) {
      throw InputError("the winners for {} and {} differ in their largest batch, kv_page or packing; tune both alike",
                       first.card, other.card);
    }
    std::ranges::copy(other.notices, std::back_inserter(first.notices));
    if (other.chip() == first.chip() || std::ranges::count(first.other_cards, other.chip(), &Buckets::chip) > 0) {
      first.notices.push_back(other.card + " takes the kernels of an earlier target, which has the same SMs");
    } else {
      first.other_cards.push_back(std::move(other));
    }
  }
  return first;
}

bool has_gpus_for(const Ranks& ranks) {
  const int gpus = runtime::CudaDevice::count();
  if (std::ranges::max(ranks.devices) < gpus) return true;
  notice(fmt::format("the ranks are on GPUs {}, and this machine shows {}", join(ranks.devices, ","), gpus));
  return false;
}

}  // namespace

Exported export_bundle(const Workload& workload, const ExportSettings& settings) {
  const std::string prefix = choose_prefix(workload, settings.prefix);
  std::vector<std::string> inputs = settings.inputs;
  inputs.insert(inputs.end(), workload.files.begin(), workload.files.end());
  if (std::filesystem::is_regular_file(workload.argument)) inputs.push_back(workload.argument);
  check_folder(settings.folder, inputs, settings.force);

  Buckets buckets = choose_for_all_cards(workload, settings);
  for (const std::string& text : buckets.notices) notice(text);
  if (settings.backend.is_gpu() && (settings.needs_gpus || has_gpus_for(buckets.ranks())))
    check_on_gpu(workload, buckets);
  const FileTree files = bundle_files(workload, buckets, prefix);
  write_bundle(settings.folder, files, settings.force);
  return {std::move(buckets), prefix, files.at("manifest.json")};
}

void write_bundle(const std::filesystem::path& folder, const FileTree& files, bool force) {
  std::set<std::string> earlier;
  const auto manifest = nlohmann::json::parse(read_file(folder / "manifest.json").value_or(""), nullptr, false);
  if (manifest.contains("megaloom_bundle") && manifest.contains("sha256")) {
    earlier.insert("manifest.json");
    for (const auto& [path, sum] : manifest["sha256"].items()) earlier.insert(path);
  }
  write_folder(folder, files, force, earlier);
}

}  // namespace megaloom
