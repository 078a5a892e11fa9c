#pragma once

#include "export/bundle.h"
#include "profiler/measure/selection.h"

namespace megaloom {

struct ExportSettings {
  std::filesystem::path folder;
  bool force = false;
  std::vector<std::string> inputs;  ///< beside the workload's files; the folder may hold none of them
  std::string prefix;               ///< none for one made of the workload's name

  BackendChoice backend;    ///< on a GPU, the kernels are also checked
  bool needs_gpus = false;  ///< or a bundle for several GPUs may be written where there are fewer
  Knobs pinned;
  int chunk = kUsualStepTokens;
  StepShapes shape;      ///< of default plans
  std::string database;  ///< of winners to take in their place
};

struct Exported {
  Buckets buckets;
  std::string prefix;
  std::string manifest;
};

/// Plans, checks and writes a bundle.
Exported export_bundle(const Workload& workload, const ExportSettings& settings);

/// With `force`, replaces an earlier bundle's files and no others.
void write_bundle(const std::filesystem::path& folder, const FileTree& files, bool force);

}  // namespace megaloom
