#pragma once

#include "core/support/folder.h"
#include "export/buckets.h"
#include "manifest/package.h"

namespace megaloom {

/// The last part of a workload's name: a bundle holds no path of this machine.
std::string public_name(const Workload& workload);
/// `wanted` if it can begin a C name, or one made of the workload's name if it is empty.
std::string choose_prefix(const Workload& workload, const std::string& wanted);

/// Holds the kernels against the reference on this machine's GPU. Throws WrongResult if one is wrong.
void check_on_gpu(const Workload& workload, Buckets& buckets);

/// The same arguments give the same bytes.
FileTree bundle_files(const Workload& workload, const Buckets& buckets, const std::string& prefix);

/// Defines linked_package() over the package's files.
std::string linked_source(Package package, const std::string& prefix);
/// What the self-test compares with. It runs the reference over a few tokens, which reads every weight once.
FileTree expectation_files(const Workload& workload, const Package& package);

}  // namespace megaloom
