#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace megaloom {

/// Float32 arithmetic on some variables. Equal parts are held once, so substituting never multiplies its size.
class Expression {
 public:
  struct Function {
    const char* name;  ///< also that of its twin in functions.cuh
    int arity;
    float (*apply)(const float* arguments);
    char symbol = 0;  ///< if it is written between its arguments
  };
  static std::span<const Function> functions();
  static const Function* find(std::string_view name);

  /// The first variable, unchanged.
  Expression() = default;
  static Expression variable(int index);
  static Expression constant(float value);
  static Expression call(std::string_view function, const std::vector<Expression>& arguments);
  /// Of the first variables, in order.
  static Expression call(std::string_view function);

  /// f(first variable) times the second.
  static Expression gating(const Expression& f) { return call("mul", {f, variable(1)}); }

  /// With `values[i]` in the place of variable i.
  [[nodiscard]] Expression substitute(const std::vector<Expression>& values) const;
  /// If this is f(variable `gate`) times the other of two variables: f.
  [[nodiscard]] std::optional<Expression> gate(int gate) const;
  [[nodiscard]] bool uses(int variable) const;
  [[nodiscard]] bool is_identity() const { return *this == Expression(); }
  /// Whether it only multiplies the first variable by a constant, and so may be applied to each term of a sum.
  [[nodiscard]] bool is_scaling() const;
  [[nodiscard]] int size() const { return static_cast<int>(terms_.size()); }

  [[nodiscard]] float evaluate(std::span<const float> variables) const;
  /// With the variables a, b, c...
  [[nodiscard]] std::string text() const { return print(false); }
  /// The device function `apply(const float* x)`, as a member of a tile's configuration.
  [[nodiscard]] std::string source() const;

  bool operator==(const Expression&) const = default;

 private:
  struct Term {
    const Function* function = nullptr;
    std::array<int, 3> arguments{};  ///< earlier terms
    int variable = -1;
    float value = 0;  ///< if it is neither a call nor a variable

    bool operator==(const Term&) const = default;
  };

  int add(const Term& term);
  /// Copies a term of `other` with all that it needs. `places` remembers the copies.
  int add(const Expression& other, int term, const std::vector<Expression>& values, std::vector<int>& places);
  int add(const Expression& other, const std::vector<Expression>& values = {});
  [[nodiscard]] std::string print(bool as_source) const;

  std::vector<Term> terms_ = {{.variable = 0}};  ///< depth first, so the result is the last
};

}  // namespace megaloom
