#include "core/ops/custom.h"

#include <cmath>

#include "core/support/error.h"
#include "core/support/text.h"

namespace megaloom {

std::vector<View*> Custom::inputs() {
  std::vector<View*> views(operands.size());
  std::ranges::transform(operands, views.begin(), [](View& view) { return &view; });
  return views;
}

std::string Custom::attributes() const {
  std::string all = code->source + code->tasks.text() + code->written_columns.text() + code->scratch_floats.text();
  for (const auto& [name, value] : code->constants) all += name + float_literal(value);
  for (const auto& [whole_sequence, columns] : code->reads)
    all += fmt::format("{}{};", whole_sequence, columns ? columns->text() : "");
  return fmt::format("{} {}", code->function, fingerprint(all));
}

void Custom::evaluate(Evaluation& /*values*/) const {
  throw InputError("the reference cannot run the custom tile in {}; use --device emulator", code->file);
}

TaskGrid Custom::tile(const TileContext& context) const {
  std::vector<float> knobs;
  std::string members;
  for (const auto& [name, choices] : code->knobs) {
    const std::string value =
        context.knobs.choose(context.role + "." + name, choices, choices.front(), "of a custom tile");
    knobs.push_back(std::stof(value));
    members += fmt::format("static constexpr int {} = {};\n", name, value);
  }
  for (const auto& [name, value] : code->constants)
    members += fmt::format("static constexpr float {} = {};\n", name, float_literal(value));
  const auto size_of = [&](const Expression& size, const char* what, float least, float most) {
    const float value = std::ceil(size.evaluate(knobs));
    if (value >= least && value <= most) return static_cast<int64_t>(value);
    throw InputError("{}: {} comes to {}, and must be from {} to {}", context.role, what, value, least, most);
  };
  const int64_t tasks = size_of(code->tasks, "grid", 1, 1024);
  const auto block_of = [&](const Expression& columns, const char* what, const View& view) {
    const int64_t block = size_of(columns, what, 1, 1 << 24);
    if (ceil_div(view.width, block) == tasks) return block;
    throw InputError("{}: {} takes {} of {} columns, which makes {} tasks, but its grid has {}", context.role, what,
                     block, view.width, ceil_div(view.width, block), tasks);
  };

  const int64_t block = block_of(code->written_columns, "writes", output);
  const std::string space = "custom_" + fingerprint(code->file + code->source);
  TaskGrid grid = {.shape = {Extent(kTokens), tasks},
                   .accesses = {block_access(AccessMode::kWrite, output, block)},
                   .tile = {kName,
                            {{"kWidth", output.width}, {"kBlock", block}},
                            4 * (kConsumerWarps + size_of(code->scratch_floats, "scratch_floats", 0, 32768))},
                   .operands = {output},
                   .polls = false,
                   .writes_words = false};
  members += "static MEGALOOM_DEVICE CustomRead read_of([[maybe_unused]] int input) {\n";
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const View& view = operands[index];
    const auto& [whole_sequence, columns] = code->reads[index];
    const int64_t read = columns ? block_of(*columns, "reads", view) : 0;
    Region region = {read > 0 ? Span::along(1, read, view) : Span::of(view)};
    const bool is_fixed = context.tensors[view.tensor].is_fixed();
    if (!is_fixed) region.insert(region.begin(), whole_sequence ? Span::all() : Span::along(0));
    grid.accesses.push_back({AccessMode::kRead, view.tensor, region});
    grid.operands.push_back(view);
    members +=
        fmt::format("  if (input == {}) return {{{}, {}, {}}};\n", index, view.width, read, whole_sequence || is_fixed);
  }
  grid.tile.members = fmt::format(
      "{}  return {{}};\n}}\ntemplate <class Task>\nstatic MEGALOOM_DEVICE void call(Task& task) {{ {}::{}(task); }}\n",
      members, space, code->function);
  grid.tile.prelude = fmt::format("namespace {} {{\n#line 1 \"{}\"\n{}\n\n}}\n", space, code->file, code->source);
  return grid;
}

}  // namespace megaloom
