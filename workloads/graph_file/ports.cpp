#include "workloads/graph_file/ports.h"

#include <fmt/core.h>

#include "workloads/graph_file/limits.h"
#include "workloads/graph_file/value.h"

namespace megaloom::graph_file {
namespace {

std::map<std::string, TokenAxis> extents_of(const JsonField& root) {
  std::map<std::string, TokenAxis> extents;
  for (const JsonField& extent : list_of(root["extents"])) {
    allow_only(extent, {"name", "max", "size"});
    if (extent["size"] && extent["max"]) extent["size"].refuse("cannot stand beside \"max\"");
    const TokenAxis axis = {name_of(extent["name"]),
                            extent[extent["size"] ? "size" : "max"].integer(1, kMaxTokensWithoutCache),
                            static_cast<bool>(extent["size"])};
    if (!extents.emplace(axis.name, axis).second) extent["name"].refuse("is given twice");
  }
  return extents;
}

}  // namespace

std::vector<TokenAxis> token_axes_of(const JsonField& root) {
  const std::map<std::string, TokenAxis> extents = extents_of(root);
  const std::vector<JsonField> inputs = list_of(root["inputs"]);
  if (inputs.empty()) root["inputs"].refuse("must list at least one");
  allow_only(inputs[0], {"name", "shape", "type", "limit"});
  const JsonField listed = root["token_axes"] ? root["token_axes"] : inputs[0]["shape"];
  std::vector<TokenAxis> axes;
  for (const JsonField& axis : list_of(listed)) {
    if (!axis.is_text() && !root["token_axes"]) {
      axes.push_back({"", axis.integer(1, kWidestRow), true});
      continue;
    }
    if (!extents.contains(axis.text())) axis.refuse(fmt::format("is {}, which \"extents\" does not list", axis.dump()));
    if (std::ranges::count(axes, axis.text(), &TokenAxis::name) > 0) axis.refuse("repeats an extent");
    axes.push_back(extents.at(axis.text()));
  }
  if (extents.empty() && !axes.empty()) {  // a static shape, whose last axis is the row, unless it holds ids
    if (!inputs[0]["type"] || inputs[0]["type"].text() != "int32") axes.pop_back();
  } else {
    while (!axes.empty() && axes.back().name.empty()) axes.pop_back();
  }
  if (axes.empty()) listed.refuse("must have an extent that counts tokens, as in [\"tokens\", 64]");
  int64_t least = 1;
  for (const TokenAxis& axis : axes) {
    if (axis.is_fixed) least *= axis.size;
    if (least > kMaxTokensWithoutCache)
      listed.refuse(fmt::format("has constant axes that make too many tokens; the most is {}", kMaxTokensWithoutCache));
  }
  return axes;
}

PortShape port_shape_of(const JsonField& field, const std::vector<TokenAxis>& token_axes, bool is_free) {
  if (!is_free) return {shape_of(field, token_axes)};
  const std::vector<JsonField> items = field.items();
  if (items.size() > kMostAxes) field.refuse(fmt::format("may have at most {} axes", kMostAxes));
  PortShape shape;
  for (const JsonField& item : items) {
    if (!item.is_text()) {
      shape.own.push_back(item.integer(1, kWidestRow));
      shape.axes.push_back(Port::kOwnAxis);
      continue;
    }
    const auto found = std::ranges::find(token_axes, item.text(), &TokenAxis::name);
    if (found == token_axes.end()) item.refuse(fmt::format("is {}, which \"token_axes\" does not list", item.dump()));
    const auto axis = static_cast<int>(found - token_axes.begin());
    const bool repeats = std::ranges::count(shape.axes, axis) > 0;
    if (repeats && &*found != &token_axes.back()) item.refuse("repeats an extent that is not the last token axis");
    if (repeats) shape.own.push_back(found->size);
    shape.axes.push_back(repeats ? Port::kKeyAxis : axis);
  }
  if (size_of(shape.own) > kWidestRow) field.refuse(fmt::format("has more than {} values for each token", kWidestRow));
  return shape;
}

}  // namespace megaloom::graph_file
