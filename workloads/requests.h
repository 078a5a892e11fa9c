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

/// Reads JSON Lines of prompt and output lengths. The result is in order of arrival, the first at 0.
std::vector<RecordedRequest> read_requests(const std::filesystem::path& path);

}  // namespace megaloom
