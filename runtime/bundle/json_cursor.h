#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace megaloom::bundle {

/// Reads as much JSON as a safetensors header and a shard index need. A bundle builds with no library but CUDA's
/// headers.
class JsonCursor {
 public:
  JsonCursor(std::string_view text, std::string file);

  /// `visit` must read or skip the member's value.
  void members(const std::function<void(const std::string& key)>& visit);
  void items(const std::function<void()>& visit) { list('[', ']', visit); }
  /// Escapes stay as they are: no name that matters has one.
  std::string text();
  std::int64_t whole_number();
  void skip();

 private:
  void list(char opening, char closing, const std::function<void()>& visit);
  char peek();
  bool take(char wanted);
  void demand(bool holds) const;

  std::string_view rest_;
  std::string file_;
  int depth_ = 0;
};

}  // namespace megaloom::bundle
