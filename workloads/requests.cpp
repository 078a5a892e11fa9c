#include "workloads/requests.h"

#include <algorithm>
#include <sstream>

#include "core/support/error.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

/// The first key is ours; the others are those of common serving benchmarks.
int length(const JsonField& line, std::initializer_list<const char*> keys) {
  const auto* found = std::ranges::find_if(keys, [&](const char* key) { return static_cast<bool>(line[key]); });
  return static_cast<int>(line[*(found == keys.end() ? keys.begin() : found)].integer(1, 1 << 24));
}

}  // namespace

std::vector<RecordedRequest> read_requests(const std::filesystem::path& path) {
  std::vector<RecordedRequest> requests;
  std::istringstream text(read_text(path));
  int number = 0;
  for (std::string contents; std::getline(text, contents);) {
    const std::string place = fmt::format("{}:{}", path.string(), ++number);
    if (contents.find_first_not_of(" \t\r\xEF\xBB\xBF") == std::string::npos) continue;
    const JsonField line = JsonField::parse(contents, place);
    requests.push_back(
        {line["id"] ? fmt::format("{} ({})", place, line["id"].dump()) : place,
         length(line, {"prompt_tokens", "prompt_len", "prompt_length", "input_tokens", "input_len", "input_length"}),
         length(line, {"output_tokens", "output_len", "output_length", "new_tokens", "max_tokens"}),
         line["arrival_s"] ? line["arrival_s"].number() : 0});
  }
  if (requests.empty()) {
    throw InputError(R"({}: holds no request; write a line such as {{"prompt_tokens": 512, "output_tokens": 64}})",
                     path.string());
  }
  std::ranges::stable_sort(requests, {}, &RecordedRequest::arrival_seconds);
  const double first = requests.front().arrival_seconds;
  for (RecordedRequest& request : requests) request.arrival_seconds -= first;
  if (requests.back().arrival_seconds > 86400) {
    throw InputError("{}: arrival_s is over a day after the first request; is it in seconds?", requests.back().name);
  }
  return requests;
}

}  // namespace megaloom
