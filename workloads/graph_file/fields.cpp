#include "workloads/graph_file/fields.h"

#include <charconv>
#include <cmath>

#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/graph_file/limits.h"
#include "workloads/tensor_file.h"

namespace megaloom::graph_file {
namespace {

constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

class ExpressionParser {
 public:
  ExpressionParser(const JsonField& field, const std::vector<std::string>& variables)
      : field_(field), text_(field.text()), variables_(variables) {}

  Expression parse() {
    if (text_.size() > kLongest) field_.refuse(fmt::format("may have at most {} characters", kLongest));
    Expression result = sum(0);
    if (peek() != 0) fail("expected an operator");
    if (result.size() > Formula::kMostTerms)
      field_.refuse(fmt::format("may have at most {} terms", Formula::kMostTerms));
    return result;
  }

 private:
  static constexpr std::size_t kLongest = 1000;
  static constexpr int kDeepest = 32;

  [[noreturn]] void fail(const std::string& why) const {
    field_.refuse(fmt::format("at character {}: {}", at_ + 1, why));
  }

  int peek() {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    return at_ == text_.size() ? 0 : std::max<int>(text_[at_], 1);
  }

  bool take(char symbol) {
    if (peek() != symbol) return false;
    ++at_;
    return true;
  }

  Expression sum(int depth) {
    Expression result = product(depth);
    for (bool adds = false; (adds = take('+')) || take('-');)
      result = Expression::call(adds ? "add" : "sub", {result, product(depth)});
    return result;
  }

  Expression product(int depth) {
    Expression result = factor(depth);
    for (bool times = false; (times = take('*')) || take('/');)
      result = Expression::call(times ? "mul" : "div", {result, factor(depth)});
    return result;
  }

  Expression factor(int depth) {
    if (depth > kDeepest) fail(fmt::format("nested more than {} levels deep", kDeepest));
    if (take('-')) return Expression::call("neg", {factor(depth + 1)});
    if (take('(')) return arguments(depth, 1).front();
    if (peek() == '.' || std::isdigit(peek()) != 0) return number();
    const std::string word = text_.substr(at_, text_.find_first_not_of(kWordLetters, at_) - at_);
    if (word.empty()) fail("expected a number, a variable or a function");
    const auto variable = std::ranges::find(variables_, word);
    const Expression::Function* function = Expression::find(word);
    if (variable == variables_.end() && function == nullptr) {
      std::vector<std::string> known = variables_;
      for (const Expression::Function& one : Expression::functions()) known.emplace_back(one.name);
      fail(fmt::format("'{}' is no variable or function; {}", word, suggestion(word, known)));
    }
    at_ += word.size();
    if (variable != variables_.end()) return Expression::variable(static_cast<int>(variable - variables_.begin()));
    if (!take('(')) fail("expected '('");
    return Expression::call(word, arguments(depth, function->arity));
  }

  std::vector<Expression> arguments(int depth, int count) {
    std::vector<Expression> all;
    while (std::ssize(all) < count) {
      all.push_back(sum(depth + 1));
      if (const char next = std::ssize(all) < count ? ',' : ')'; !take(next)) fail(fmt::format("expected '{}'", next));
    }
    return all;
  }

  Expression number() {
    float value = 0;
    const auto [end, error] = std::from_chars(&text_[at_], text_.data() + text_.size(), value);
    if (error != std::errc()) fail("expected a number that fits float32");
    at_ = end - text_.data();
    return Expression::constant(within_bf16(value));
  }

  const JsonField& field_;
  std::string text_;
  const std::vector<std::string>& variables_;
  std::size_t at_ = 0;
};

}  // namespace

std::string one_of(const JsonField& field, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, field.text()) == 0)
    field.refuse(fmt::format("cannot be {}; {}", field.dump(), suggestion(field.text(), choices)));
  return field.text();
}

void allow_only(const JsonField& object, const std::vector<std::string>& known) {
  for (const std::string& key : object.keys()) {
    if (std::ranges::count(known, key) == 0)
      object[key.substr(0, 60)].refuse("is no key here; " + suggestion(key, known));
  }
}

std::vector<JsonField> list_of(const JsonField& field) {
  std::vector<JsonField> items = field ? field.items() : std::vector<JsonField>();
  if (items.size() > kMostItems) field.refuse(fmt::format("may have at most {} items", kMostItems));
  return items;
}

std::string name_of(const JsonField& field) {
  std::string name = field.text();
  if (name.empty() || name.size() > 200 || name.back() == '.' ||
      name.find_first_not_of(std::string(kWordLetters) + ".-/:[]") != std::string::npos)
    field.refuse(
        fmt::format("must be 1 to 200 letters, digits or any of _ . - / : [ ] with no dot last, not {}", field.dump()));
  return name;
}

std::string identifier_of(const JsonField& field) {
  std::string name = field.text();
  if (name.empty() || name.size() > 64 || name.find_first_not_of(kWordLetters) != std::string::npos ||
      std::isalpha(name[0]) == 0)
    field.refuse(
        fmt::format("must be a letter and then up to 63 letters, digits or underscores, not {}", field.dump()));
  return name;
}

bool is_wide(const JsonField& object) {
  return object["type"] && one_of(object["type"], {"bfloat16", "float32"}) == "float32";
}

std::vector<std::string> letters(std::size_t count) {
  std::vector<std::string> all;
  while (all.size() < count) all.emplace_back(1, static_cast<char>('a' + all.size()));
  return all;
}

Expression expression_of(const JsonField& field, const std::vector<std::string>& variables) {
  if (field && !field.is_text()) return Expression::constant(static_cast<float>(field.number()));
  return ExpressionParser(field, variables).parse();
}

Shape shape_of(const JsonField& field, const std::vector<TokenAxis>& token_axes, int64_t total) {
  const std::vector<JsonField> items = field.items();
  if (items.size() > kMostAxes) field.refuse(fmt::format("may have at most {} axes", kMostAxes));
  for (std::size_t axis = 0; axis < token_axes.size(); ++axis) {
    const auto& [name, size, is_fixed] = token_axes[axis];
    if (axis < items.size() &&
        (items[axis].is_text() ? !name.empty() && items[axis].text() == name
                               : name.empty() && items[axis].number() == static_cast<double>(size)))
      continue;
    field.refuse(fmt::format("must begin with the axes that count tokens, as every input does: {}",
                             join(token_axes, ", ", [](const TokenAxis& one) { return one.text(); })));
  }
  Shape shape;
  int64_t known = 1;
  const int64_t most = token_axes.empty() ? kLargestWeight : kWidestRow;
  for (const JsonField& item : std::span(items).subspan(token_axes.size())) {
    const bool is_open = total > 0 && !item.is_text() && item.number() == -1 && std::ranges::count(shape, -1) == 0;
    shape.push_back(is_open ? -1 : item.integer(1, kWidestRow));
    known *= std::abs(shape.back());
    if (known > most)
      field.refuse(fmt::format("has more than {} values{}", most, token_axes.empty() ? "" : " for each token"));
  }
  std::ranges::replace(shape, int64_t{-1}, std::max<int64_t>(total / known, 1));
  return shape;
}

}  // namespace megaloom::graph_file
