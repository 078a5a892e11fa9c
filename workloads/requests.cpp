#include "workloads/requests.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <utility>

#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/numbers.h"
#include "core/support/text.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr const char* kExample = R"({"prompt_tokens": 512, "output_tokens": 64})";

// The first name is ours; the others are those of published traces and of serving benchmarks.
constexpr std::array kPromptNames = {"prompt_tokens",  "prompt_len",     "prompt_length",
                                     "input_tokens",   "input_len",      "input_length",
                                     "context_tokens", "request_tokens", "num_prefill_tokens"};
constexpr std::array kOutputNames = {"output_tokens",   "output_len",        "output_length",
                                     "new_tokens",      "completion_tokens", "generated_tokens",
                                     "response_tokens", "num_decode_tokens", "max_tokens"};
constexpr std::array kArrivalNames = {"arrival_s",  "arrival_ms",   "timestamp_s", "timestamp_ms",
                                      "arrived_at", "arrival_time", "timestamp"};

/// "Request tokens", "RequestTokens" and "request_tokens" are one name.
std::string plain(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return letters;
}

std::string_view trimmed(std::string_view text) {
  constexpr const char* kBlanks = " \t";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);  // joined files have a byte-order mark in the middle
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

/// Visits each line that is neither blank nor a comment, with its place: "file:3".
void for_each_line(const std::filesystem::path& path,
                   const std::function<void(std::string_view, const std::string&)>& visit) {
  const std::string name = path == "-" ? "standard input" : path.string();
  std::optional<std::string> bytes =
      path == "-" ? std::string(std::istreambuf_iterator<char>(std::cin), {}) : read_file(path);
  if (!bytes) throw InputError("{}: cannot be read as a file", name);
  refuse_lfs_pointer(*bytes, name);
  const std::string text = decode_text(std::move(*bytes), name);
  for (std::size_t at = 0, number = 1; at < text.size(); ++number) {
    const std::string_view line = std::string_view(text).substr(at, text.find_first_of("\r\n", at) - at);
    at += line.size();
    at += text.compare(at, 2, "\r\n") == 0 ? 2 : 1;
    if (!trimmed(line).empty() && !trimmed(line).starts_with("# ")) visit(line, fmt::format("{}:{}", name, number));
  }
}

/// A line of either form: the text of each field that has any, by its plain name.
struct Record {
  std::string place;
  std::map<std::string, std::string> fields;

  [[nodiscard]] bool has(const char* name) const { return fields.contains(plain(name)); }
  [[nodiscard]] const char* first_of(std::span<const char* const> names) const {
    const auto found = std::ranges::find_if(names, [this](const char* name) { return has(name); });
    return found == names.end() ? nullptr : *found;
  }
  template <class Number>
  [[nodiscard]] Number number(const char* name, Number least, Number most) const {
    return parse_number(fmt::format("{}: {}", place, name), fields.at(plain(name)), least, most);
  }
};

Record json_record(std::string_view line, const std::string& place) {
  const JsonField object = JsonField::parse(std::string(line), place);
  Record record = {place};
  for (const std::string& key : object.keys()) {
    const JsonField value = object[key];
    if (value && !value.is_list()) record.fields[plain(key)] = value.is_text() ? value.text() : value.dump();
  }
  return record;
}

/// CSV, whose header is the first line that names the prompts' lengths.
class Table {
 public:
  /// Nothing for a header, for what stands above it, for an empty row, and for a row that goes on in the next line.
  std::optional<Record> read(std::string_view line, const std::string& place) {
    if (has_header()) open_row_ += line;
    if (std::ranges::count(open_row_, '"') % 2 != 0) return std::nullopt;
    const std::string row = has_header() ? std::exchange(open_row_, "") : std::string(line);
    if (take_header(row) || !has_header()) return std::nullopt;
    const std::vector<std::string> cells = split(row, separator_);
    Record record = {place};
    for (std::size_t column = 0; column < cells.size(); ++column) {
      if (cells[column].empty()) continue;
      if (column >= names_.size()) throw InputError("{}: has more cells than the header has names", place);
      record.fields[names_[column]] = cells[column];
    }
    if (record.fields.empty()) return std::nullopt;
    for (const char* name : kArrivalNames) {
      if (std::ranges::count(names_, plain(name)) == 0) continue;
      if (!record.has(name)) throw InputError("{}: {} is empty", place, name);
      // Spreadsheets that separate with semicolons write 0,25.
      if (separator_ == ';') std::ranges::replace(record.fields[plain(name)], ',', '.');
    }
    return record;
  }

  [[nodiscard]] bool has_header() const { return !names_.empty(); }
  [[nodiscard]] bool has_open_quote() const { return !open_row_.empty(); }

 private:
  static std::vector<std::string> split(std::string_view line, char separator) {
    std::vector<std::string> cells(1);
    bool is_quoted = false;
    for (const char letter : line) {
      if (letter == '"') {
        is_quoted = !is_quoted;
      } else if (letter == separator && !is_quoted) {
        cells.emplace_back();
      } else {
        cells.back() += letter;
      }
    }
    for (std::string& cell : cells) cell = std::string(trimmed(cell));
    return cells;
  }

  /// Joined files repeat it.
  bool take_header(std::string_view line) {
    const auto uses = [&](char one) { return std::ranges::count(line, one); };
    if (!has_header()) separator_ = std::ranges::max({',', ';', '\t', '|'}, {}, uses);
    std::vector<std::string> names = split(line, separator_);
    std::ranges::transform(names, names.begin(), plain);
    if (has_header()) return names == names_;
    const auto is_named = [&](const char* name) { return std::ranges::count(names, plain(name)) > 0; };
    if (std::ranges::any_of(kPromptNames, is_named)) names_ = names;
    return has_header();
  }

  char separator_ = ',';
  std::vector<std::string> names_;
  std::string open_row_;
};

int length(const Record& record, std::span<const char* const> names) {
  const char* name = record.first_of(names);
  if (name == nullptr) throw InputError("{}: {} is missing", record.place, names.front());
  return record.number(name, 0, 1 << 24);
}

/// Since 1970, of "2024-05-10 00:00:00.009930+00:00". The fraction and the zone may be absent.
std::optional<double> seconds_of_date(const std::string& text) {
  std::tm date = {};
  const char* rest = strptime(text.c_str(), text.find('T') == 10 ? "%FT%T" : "%F %T", &date);
  if (rest == nullptr) return std::nullopt;
  double fraction = 0;
  if (*rest == '.') rest = std::from_chars(rest, text.c_str() + text.size(), fraction).ptr;
  if (*rest != '\0') rest = strptime(rest, " %z", &date);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  const long zone = date.tm_gmtoff;
  return static_cast<double>(timegm(&date) - zone) + fraction;
}

double arrival(const Record& record, const char* name) {
  const std::string& text = record.fields.at(plain(name));
  if (const std::optional<double> date = seconds_of_date(text)) return *date;
  if (text.find(':') != std::string::npos)
    throw InputError("{}: {} '{}' is not a date such as 2024-05-10 18:17:03.25", record.place, name, text);
  const double count = record.number(name, -1e18, 1e18);
  if (std::string_view(name) != "timestamp") return std::string_view(name).ends_with("_ms") ? count / 1e3 : count;
  // A bare timestamp has the unit of the trace that the other names belong to.
  if (record.has("request_tokens") || record.has("parent_chat_id")) return count;  // BurstGPT, Qwen-Bailian
  if (record.has("input_length")) return count / 1e3;                              // Mooncake
  throw InputError("{}: timestamp has no unit; name it arrival_s or arrival_ms", record.place);
}

/// Arrival times under a name that we do not know must not pass for no arrival times.
void mention_unread_times(const Record& record) {
  for (const auto& [name, text] : record.fields) {
    if (name.find("time") == std::string::npos && name.find("arriv") == std::string::npos) continue;
    return notice(fmt::format("{}: '{}' is not read; if it is the arrival, name it arrival_s", record.place, name));
  }
}

}  // namespace

std::vector<RecordedRequest> read_requests(const std::filesystem::path& path) {
  constexpr double kDay = 86400;
  std::vector<RecordedRequest> requests;
  int failed = 0;
  Table table;
  for_each_line(path, [&](std::string_view line, const std::string& place) {
    // Above a table a title may stand, but a stray line among JSON Lines is a request that would be lost.
    const bool is_object = !table.has_header() && trimmed(line).starts_with('{');
    const bool is_among_json =
        !table.has_header() && (!requests.empty() || line.find('{') != std::string_view::npos || trimmed(line) == "[");
    if (is_among_json && !is_object)
      throw InputError("{}: is not JSON Lines: each line must hold one object, such as {}", place, kExample);
    const std::optional<Record> record = is_object ? json_record(line, place) : table.read(line, place);
    if (!record) return;
    const char* time = record->first_of(kArrivalNames);
    if (time == nullptr && requests.empty() && failed == 0) mention_unread_times(*record);
    const RecordedRequest request = {
        record->has("id") ? fmt::format(R"({} ("{}"))", place, record->fields.at("id")) : place,
        length(*record, kPromptNames), length(*record, kOutputNames), time == nullptr ? 0 : arrival(*record, time)};
    if (request.prompt_tokens == 0 || request.output_tokens == 0) {
      ++failed;
    } else if (requests.push_back(request); std::abs(request.arrival_seconds - requests[0].arrival_seconds) > kDay) {
      throw InputError(
          "{}: its {} is over a day from the first request's; replay a part of the trace, or correct the unit", place,
          time == nullptr ? "arrival" : time);
    }
  });
  if (table.has_open_quote()) throw InputError("{}: a quote is never closed", path.string());
  if (failed > 0) notice(fmt::format("{}: {} failed requests, with 0 tokens, are left out", path.string(), failed));
  if (requests.empty()) {
    throw InputError("{}: holds no request; write lines such as {}, or CSV with those names", path.string(), kExample);
  }
  std::ranges::stable_sort(requests, {}, &RecordedRequest::arrival_seconds);
  const double first = requests.front().arrival_seconds;
  for (RecordedRequest& request : requests) request.arrival_seconds -= first;
  return requests;
}

std::vector<std::vector<int>> read_prompts(const std::filesystem::path& path) {
  std::vector<std::vector<int>> prompts;
  for_each_line(path, [&](std::string_view line, const std::string& place) {
    // A list that is wrapped, or a list of lists, would pass for other prompts than were meant.
    if (std::ranges::count(line, '[') != std::ranges::count(line, ']') ||
        line.find('[', line.find(']')) != std::string_view::npos)
      throw InputError("{}: each line must hold one whole sequence, as in 1,2,3", place);
    // Only at the end of a row is an empty cell no lost id.
    const std::string_view filled = line.substr(0, line.find_last_not_of(", ") + 1);
    if (filled.starts_with(',') || filled.find(",,") != std::string_view::npos)
      throw InputError("{}: an id is missing between two commas", place);
    std::vector<int> ids = parse_numbers(place, trimmed(line), 0, 1 << 30);
    if (!ids.empty()) prompts.push_back(std::move(ids));
  });
  if (prompts.empty()) throw InputError("{}: holds no prompt; write token ids, as in 1,2,3", path.string());
  return prompts;
}

}  // namespace megaloom
