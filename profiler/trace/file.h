#pragma once

#include <filesystem>

#include "profiler/trace/trace.h"

namespace megaloom::trace {

inline constexpr std::uint32_t kFormatVersion = 2;
inline constexpr std::int64_t kMaxRecords = 50'000'000;

/// By its first bytes, or by the extension .trace.
bool is_trace_file(const std::filesystem::path& path);

void save(const Trace& trace, const std::filesystem::path& path);
/// Refuses a file that is cut off, corrupt or of another version.
Trace load(const std::filesystem::path& path);

/// The bytes of such a file. `name` stands for it in errors.
std::string encode(const Trace& trace);
Trace decode(const std::string& bytes, const std::string& name);

}  // namespace megaloom::trace
