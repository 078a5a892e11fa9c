#pragma once

#include <optional>

#include "manifest/serving_abi.h"
#include "workloads/workload.h"

namespace megaloom {

/// The flags --draft, --draft-tokens and --draft-quantize.
struct DraftRequest {
  static constexpr std::string_view kLookup = "ngram";
  static constexpr std::string_view kRandomHead = "eagle3";

  std::string name;  ///< one of those, a model or an EAGLE-3 head. None for no drafts.
  int tokens = 0;    ///< 0 for the drafter's usual number
  std::string quantize;

  bool operator==(const DraftRequest&) const = default;
};

/// Whatever proposes a model's next tokens.
struct Draft {
  std::string name;
  abi::Drafter drafter = abi::kLookup;
  int tokens = 0;  ///< of a sequence and a round, at most
  std::optional<Workload> model;
  std::vector<int> token_map;  ///< the model's id for each of a head's, unless they are the same
};

/// Refuses a drafter that does not fit the model.
Workload with_draft(Workload workload, const DraftRequest& request);
/// The same with another limit on a round's drafts.
Workload with_most_drafts(Workload workload, int tokens);

/// Those that a drafter's file or folder is read from. It needs no model.
std::vector<std::string> files_of_drafter(const std::string& path);

/// Null unless it drafts with kernels.
const Workload* drafter_of(const Workload& workload);
inline int most_drafts(const Workload& workload) { return workload.draft ? workload.draft->tokens : 0; }

}  // namespace megaloom
