#pragma once

#include <filesystem>

#include "core/ir/expression.h"
#include "core/ir/graph.h"
#include "runtime/files/json.h"

namespace megaloom::graph_file {

using Shape = std::vector<int64_t>;

/// Text that must be among the choices.
std::string one_of(const JsonField& field, const std::vector<std::string>& choices);
/// Refuses an object with any other key.
void allow_only(const JsonField& object, const std::vector<std::string>& known);
/// None if the field is absent.
std::vector<JsonField> list_of(const JsonField& field);
/// Names become knobs and parts of messages, so they are plain.
std::string name_of(const JsonField& field);
/// Of C++.
std::string identifier_of(const JsonField& field);
/// Whether an object's "type", which is "bfloat16" by default, is "float32".
bool is_wide(const JsonField& object);
/// The variables of a node's expression: a, b, c and so on.
std::vector<std::string> letters(std::size_t count);
/// Text such as "a * silu(b) + 0.5", or a number.
Expression expression_of(const JsonField& field, const std::vector<std::string>& variables);
/// The sizes that follow `token_axes`, with which the list must begin. One may be -1 if `total` is given.
Shape shape_of(const JsonField& field, const std::vector<TokenAxis>& token_axes, int64_t total = 0);

}  // namespace megaloom::graph_file
