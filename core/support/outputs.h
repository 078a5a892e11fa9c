#pragma once

// The one rule for every file that a user names as an output: it never replaces a database, a file of a checkpoint or
// one of the inputs, under whatever name or link.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace megaloom {

/// Fails now where write_output would after a long computation, and where two outputs are one file. Empty names are
/// skipped.
void check_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs = {});

void write_output(const std::filesystem::path& path, std::string_view contents,
                  const std::vector<std::string>& inputs = {});

/// Whether two names lead to one file, which need not exist yet.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

}  // namespace megaloom
