#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace megaloom {

struct RecordedRequest {
  std::string name;  ///< its file and line, and its id if it has one
  int prompt_tokens = 0;
  int output_tokens = 0;
  double arrival_seconds = 0;

  [[nodiscard]] int positions() const { return prompt_tokens + output_tokens - 1; }
};

// Both take a file, a pipe, or "-" for standard input.

/// JSON Lines or CSV of prompt and output lengths, under our names or those of the Mooncake, Azure and BurstGPT traces.
/// The result is in order of arrival, the first at 0. Requests that failed, and so have no tokens, are left out.
std::vector<RecordedRequest> read_requests(const std::filesystem::path& path);

/// A sequence of token ids on each line.
std::vector<std::vector<int>> read_prompts(const std::filesystem::path& path);

}  // namespace megaloom
