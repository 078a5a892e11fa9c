#include "core/ir/indexing.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "core/ir/tensor.h"
#include "core/support/text.h"

namespace megaloom {

Indexing Indexing::of(const std::vector<Axis>& axes, int64_t offset, int64_t width) {
  Indexing result = {.offset = offset};
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    Axis* outer = result.axes.empty() ? nullptr : &result.axes.back();
    if (outer != nullptr && axis.count == axis.size && outer->stride == axis.size * axis.stride) {
      *outer = {outer->size * axis.size, axis.stride, outer->first * axis.size, outer->count * axis.size};
    } else {
      result.axes.push_back(axis);
    }
  }
  if (result.axes.empty()) result.axes = {{1, 1}};
  return result == Indexing{{{width, 1}}} ? Indexing() : result;
}

bool Indexing::pads() const {
  return std::ranges::any_of(axes, [](const Axis& axis) { return axis.count != axis.size; });
}

bool Indexing::keeps_vectors() const {
  if (is_identity()) return true;
  const Axis& last = axes.back();
  int64_t boundaries = offset | last.first | (axes.size() > 1 || pads() ? last.size | last.count : 0);
  for (std::size_t outer = 0; outer + 1 < axes.size(); ++outer) boundaries |= axes[outer].stride;
  return last.stride == 1 && boundaries % kRowAlignment == 0;
}

bool Indexing::is_uniform() const {
  return !is_identity() && !pads() && axes.back().stride == 0 &&
         (axes.size() == 1 || axes.back().size % kRowAlignment == 0);
}

int64_t Indexing::source(int64_t column) const {
  if (is_identity()) return column;
  int64_t found = offset;
  for (auto axis = axes.rbegin(); axis != axes.rend(); column /= axis->size, ++axis) {
    const int64_t coordinate = column % axis->size - axis->first;
    if (coordinate < 0 || coordinate >= axis->count) return -1;
    found += coordinate * axis->stride;
  }
  return found;
}

std::string Indexing::source_text() const {
  if (is_identity()) return "column";
  std::vector<std::string> terms;
  std::vector<std::string> conditions;
  int64_t inner = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); inner *= axis->size, ++axis) {
    std::string coordinate = inner == 1 ? "column" : fmt::format("column / {}", inner);
    if (&*axis != axes.data()) coordinate += fmt::format(" % {}", axis->size);
    if (axis->first > 0) conditions.push_back(fmt::format("{} >= {}", coordinate, axis->first));
    if (axis->first + axis->count < axis->size)
      conditions.push_back(fmt::format("{} < {}", coordinate, axis->first + axis->count));
    if (axis->first > 0) coordinate = fmt::format("({} - {})", coordinate, axis->first);
    if (axis->stride != 0)
      terms.push_back(axis->stride == 1 ? coordinate : fmt::format("{} * {}", coordinate, axis->stride));
  }
  if (offset != 0 || terms.empty()) terms.push_back(std::to_string(offset));
  return conditions.empty() ? join(terms, " + ")
                            : fmt::format("{} ? {} : -1", join(conditions, " && "), join(terms, " + "));
}

}  // namespace megaloom
