#pragma once

#include "core/support/folder.h"
#include "export/buckets.h"

namespace megaloom {

/// "kernels/tokens_8", to which an ending is added.
std::string stem_of(const Bucket& bucket);

// The definitions of what runtime/bundle/description.h declares.
std::string description_source(const Workload& workload, const Buckets& buckets, const std::string& prefix);
/// Runs the reference over a few tokens, which reads every weight once.
std::string expectation_source(const Workload& workload);
/// The same for a program, with the file of numbers that it links in.
FileTree program_expectation(const Workload& workload);

}  // namespace megaloom
