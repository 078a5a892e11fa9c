#include "core/ir/expression.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {

std::span<const Expression::Function> Expression::functions() {
  using Arguments = const float*;
  static constexpr auto kFunctions = std::to_array<Function>({
      {"add", 2, [](Arguments x) { return x[0] + x[1]; }, '+'},
      {"sub", 2, [](Arguments x) { return x[0] - x[1]; }, '-'},
      {"mul", 2, [](Arguments x) { return x[0] * x[1]; }, '*'},
      {"div", 2, [](Arguments x) { return x[0] / x[1]; }, '/'},
      {"pow", 2, [](Arguments x) { return std::pow(x[0], x[1]); }},
      {"maximum", 2, [](Arguments x) { return std::isunordered(x[0], x[1]) ? NAN : std::max(x[0], x[1]); }},
      {"minimum", 2, [](Arguments x) { return std::isunordered(x[0], x[1]) ? NAN : std::min(x[0], x[1]); }},
      {"less", 2, [](Arguments x) { return x[0] < x[1] ? 1.0F : 0.0F; }},
      {"less_equal", 2, [](Arguments x) { return x[0] <= x[1] ? 1.0F : 0.0F; }},
      {"equal", 2, [](Arguments x) { return x[0] == x[1] ? 1.0F : 0.0F; }},
      {"where", 3, [](Arguments x) { return x[0] != 0 ? x[1] : x[2]; }},
      {"neg", 1, [](Arguments x) { return -x[0]; }},
      {"abs", 1, [](Arguments x) { return std::abs(x[0]); }},
      {"floor", 1, [](Arguments x) { return std::floor(x[0]); }},
      {"exp", 1, [](Arguments x) { return std::exp(x[0]); }},
      {"log", 1, [](Arguments x) { return std::log(x[0]); }},
      {"sqrt", 1, [](Arguments x) { return std::sqrt(x[0]); }},
      {"rsqrt", 1, [](Arguments x) { return 1 / std::sqrt(x[0]); }},
      {"sin", 1, [](Arguments x) { return std::sin(x[0]); }},
      {"cos", 1, [](Arguments x) { return std::cos(x[0]); }},
      {"tanh", 1, [](Arguments x) { return std::tanh(x[0]); }},
      {"erf", 1, [](Arguments x) { return std::erf(x[0]); }},
      {"relu", 1, [](Arguments x) { return x[0] < 0 ? 0 : x[0]; }},
      {"sigmoid", 1, [](Arguments x) { return 1 / (1 + std::exp(-x[0])); }},
      {"silu", 1, [](Arguments x) { return x[0] / (1 + std::exp(-x[0])); }},
      {"softplus", 1, [](Arguments x) { return x[0] > 20 ? x[0] : std::log1p(std::exp(x[0])); }},
      {"gelu", 1, [](Arguments x) { return x[0] / 2 * (1 + std::erf(x[0] / std::numbers::sqrt2_v<float>)); }},
      {"gelu_tanh", 1,
       [](Arguments x) { return x[0] / 2 * (1 + std::tanh(0.7978846F * (x[0] + 0.044715F * x[0] * x[0] * x[0]))); }},
  });
  return kFunctions;
}

const Expression::Function* Expression::find(std::string_view name) {
  const auto found = std::ranges::find(functions(), name, &Function::name);
  return found == functions().end() ? nullptr : &*found;
}

Expression Expression::variable(int index) {
  Expression result;
  result.terms_ = {{.variable = index}};
  return result;
}

Expression Expression::constant(float value) {
  Expression result;
  result.terms_ = {{.value = value}};
  return result;
}

Expression Expression::call(std::string_view function, const std::vector<Expression>& arguments) {
  Term term = {find(function)};
  if (term.function == nullptr || term.function->arity != std::ssize(arguments))
    throw Bug("no function {} takes {} arguments", function, arguments.size());
  // A general power is long on the device.
  if (function == "pow" && arguments[1] == constant(2)) return call("mul", {arguments[0], arguments[0]});
  if (function == "pow" && arguments[1] == constant(3))
    return call("mul", {call("mul", {arguments[0], arguments[0]}), arguments[0]});
  Expression result;
  result.terms_.clear();
  for (std::size_t index = 0; index < arguments.size(); ++index)
    term.arguments.at(index) = result.add(arguments[index]);
  result.add(term);
  return result;
}

Expression Expression::call(std::string_view function) {
  std::vector<Expression> arguments;
  for (const Function* found = find(function); found != nullptr && std::ssize(arguments) < found->arity;)
    arguments.push_back(variable(static_cast<int>(arguments.size())));
  return call(function, arguments);
}

Expression Expression::substitute(const std::vector<Expression>& values) const {
  Expression result;
  result.terms_.clear();
  result.add(*this, values);
  return result;
}

std::optional<Expression> Expression::gate(int gate) const {
  if (terms_.back().function != find("mul")) return std::nullopt;
  for (const int side : {0, 1}) {
    if (terms_[terms_.back().arguments.at(1 - side)].variable != 1 - gate) continue;
    Expression factor;
    factor.terms_.clear();
    std::vector<int> places(terms_.size(), -1);
    factor.add(*this, terms_.back().arguments.at(side), {}, places);
    if (!factor.uses(1 - gate)) return factor.substitute({variable(0), variable(0)});
  }
  return std::nullopt;
}

bool Expression::is_scaling() const {
  return is_identity() || (size() == 3 && *this == call("mul", {{}, constant(terms_[1].value)}));
}

bool Expression::uses(int variable) const { return std::ranges::count(terms_, variable, &Term::variable) > 0; }

float Expression::evaluate(std::span<const float> variables) const {
  thread_local std::vector<float> values;
  values.clear();
  for (const Term& term : terms_) {
    if (term.function == nullptr) {
      values.push_back(term.variable < 0 ? term.value : variables[term.variable]);
    } else {
      const std::array given = {values[term.arguments[0]], values[term.arguments[1]], values[term.arguments[2]]};
      values.push_back(term.function->apply(given.data()));
    }
  }
  return values.back();
}

std::string Expression::source() const {
  return fmt::format("static MEGALOOM_DEVICE float apply([[maybe_unused]] const float* x) {{ {}; }}\n", print(true));
}

int Expression::add(const Term& term) {
  const auto place = static_cast<int>(std::ranges::find(terms_, term) - terms_.begin());
  if (place == size()) terms_.push_back(term);
  return place;
}

int Expression::add(const Expression& other, int term, const std::vector<Expression>& values,
                    std::vector<int>& places) {
  if (places[term] >= 0) return places[term];
  Term copy = other.terms_[term];
  if (copy.variable >= 0 && !values.empty()) return places[term] = add(values.at(copy.variable));
  for (int index = 0; copy.function != nullptr && index < copy.function->arity; ++index)
    copy.arguments.at(index) = add(other, copy.arguments.at(index), values, places);
  return places[term] = add(copy);
}

int Expression::add(const Expression& other, const std::vector<Expression>& values) {
  std::vector<int> places(other.terms_.size(), -1);
  return add(other, other.size() - 1, values, places);
}

// A call that is needed twice gets a name.
std::string Expression::print(bool as_source) const {
  std::vector<int> uses(terms_.size());
  for (const Term& term : terms_) {
    for (int index = 0; term.function != nullptr && index < term.function->arity; ++index)
      ++uses[term.arguments.at(index)];
  }
  std::string named;
  std::vector<std::string> texts;
  for (const auto& [function, arguments, variable, value] : terms_) {
    const std::size_t index = texts.size();
    const auto text_of = [&](int argument) { return texts[argument]; };
    if (function == nullptr && variable >= 0) {
      texts.push_back(as_source ? fmt::format("x[{}]", variable) : std::string(1, static_cast<char>('a' + variable)));
    } else if (function == nullptr) {
      texts.push_back(as_source ? float_literal(value) : fmt::format("{}", value));
    } else if (function->symbol != 0) {
      const std::string bare = fmt::format("{} {} {}", texts[arguments[0]], function->symbol, texts[arguments[1]]);
      texts.push_back(uses[index] == 1 ? "(" + bare + ")" : bare);
    } else {
      texts.push_back(fmt::format("{}{}({})", as_source ? "functions::" : "", function->name,
                                  join(std::span(arguments).first(function->arity), ", ", text_of)));
    }
    if (function == nullptr || uses[index] < 2) continue;
    named += fmt::format("{}t{} = {}; ", as_source ? "const float " : "", index, texts.back());
    texts.back() = fmt::format("t{}", index);
  }
  return named + (as_source ? "return " : "") + texts.back();
}

}  // namespace megaloom
