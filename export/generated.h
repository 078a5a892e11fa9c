#pragma once

#include "core/support/folder.h"
#include "manifest/package.h"
#include "workloads/workload.h"

namespace megaloom {

/// Defines linked_package() over the package's files.
std::string linked_source(const Package& package, const std::string& prefix);

/// What the self-test compares with. It runs the reference over a few tokens, which reads every weight once.
FileTree expectation_files(const Workload& workload, const Package& package);

}  // namespace megaloom
