#include "runtime/bundle/json_cursor.h"

#include <algorithm>
#include <charconv>

#include "manifest/error.h"

namespace megaloom::bundle {

JsonCursor::JsonCursor(std::string_view text, std::string file) : rest_(text), file_(std::move(file)) {
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; rest_.starts_with(kByteOrderMark))
    rest_.remove_prefix(kByteOrderMark.size());
}

void JsonCursor::demand(bool holds) const {
  require(holds, file_, ": its JSON is damaged, or is not UTF-8; download it again");
}

char JsonCursor::peek() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  demand(!rest_.empty());
  return rest_.front();
}

bool JsonCursor::take(char wanted) {
  if (peek() != wanted) return false;
  rest_.remove_prefix(1);
  return true;
}

void JsonCursor::list(char opening, char closing, const std::function<void()>& visit) {
  constexpr int kDeepest = 64;
  demand(take(opening) && ++depth_ <= kDeepest);
  for (bool is_first = true; !take(closing); is_first = false) {
    demand(is_first || take(','));
    visit();
  }
  --depth_;
}

void JsonCursor::members(const std::function<void(const std::string& key)>& visit) {
  list('{', '}', [&] {
    const std::string key = text();
    demand(take(':'));
    visit(key);
  });
}

std::string JsonCursor::text() {
  demand(take('"'));
  std::size_t end = 0;
  while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
  demand(end < rest_.size());
  std::string found(rest_.substr(0, end));
  rest_.remove_prefix(end + 1);
  return found;
}

std::int64_t JsonCursor::whole_number() {
  peek();
  std::int64_t number = -1;
  rest_.remove_prefix(std::from_chars(rest_.data(), rest_.data() + rest_.size(), number).ptr - rest_.data());
  demand(number >= 0);
  return number;
}

void JsonCursor::skip() {
  switch (peek()) {
    case '{': return members([this](const std::string& /*key*/) { skip(); });
    case '[': return items([this] { skip(); });
    case '"': return static_cast<void>(text());
    default: rest_.remove_prefix(std::min(rest_.find_first_of(",]}"), rest_.size()));
  }
}

}  // namespace megaloom::bundle
