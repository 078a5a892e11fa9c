#include <set>

#include "core/support/error.h"
#include "workloads/graph_file/operations.h"

namespace megaloom::graph_file {
namespace {

void read_source(const std::filesystem::path& path, CustomTile& tile) {
  constexpr std::size_t kLongestSource = 1'000'000;
  tile.source = read_text(path);
  if (tile.source.size() > kLongestSource)
    throw InputError("{} may have at most {} bytes", path.string(), kLongestSource);
  if (tile.source.starts_with("\xEF\xBB\xBF")) tile.source.erase(0, 3);
  std::erase(tile.source, '\r');
  if (tile.source.find('\0') != std::string::npos) throw InputError("{} is not text", path.string());
  // Its text stands in the generated source, where the pragma would be a warning.
  if (const std::size_t pragma = tile.source.find("#pragma once"); pragma != std::string::npos)
    tile.source.insert(pragma, "// ");
  tile.file = path.filename();
  std::ranges::replace_if(
      tile.file, [](char letter) { return letter < ' ' || letter == '"' || letter == '\\' || letter == '?'; }, '_');
}

/// Returns the knobs' names.
std::vector<std::string> read_settings(const JsonField& node, CustomTile& tile) {
  // Knobs that every operator has, and what CustomTask has.
  std::set<std::string> taken = {"signal",  "events", "scheduler", "fusion", "placement", "threads", "thread",
                                 "index",   "begin",  "end",       "length", "position",  "read",    "write",
                                 "scratch", "sync",   "sum",       "max",    "call",      "read_of", "load"};
  const auto claim = [&](const JsonField& field) {
    std::string name = identifier_of(field);
    if (!taken.insert(name).second) field.refuse(fmt::format("cannot be '{}', which is taken", name));
    return name;
  };
  std::vector<std::string> names;
  for (const JsonField& knob : list_of(node["knobs"])) {
    allow_only(knob, {"name", "choices"});
    auto& [name, choices] = tile.knobs.emplace_back(CustomTile::Knob{claim(knob["name"])});
    for (const JsonField& choice : list_of(knob["choices"]))
      choices.push_back(std::to_string(choice.integer(0, 1 << 24)));
    if (choices.empty()) knob["choices"].refuse("must list some whole numbers, the default first");
    names.push_back(name);
  }
  for (const JsonField& constant : list_of(node["constants"])) {
    allow_only(constant, {"name", "value"});
    tile.constants.emplace_back(claim(constant["name"]), constant["value"].number());
  }
  return names;
}

}  // namespace

Value lower_custom(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  CustomTile tile = {.function = identifier_of(node["function"])};
  const std::vector<std::string> knobs = read_settings(node, tile);
  tile.tasks = expression_of(node["grid"], knobs);
  allow_only(node["writes"], {"columns"});
  tile.written_columns = expression_of(node["writes"]["columns"], knobs);
  if (node["scratch_floats"]) tile.scratch_floats = expression_of(node["scratch_floats"], knobs);
  for (const JsonField& read : list_of(node["reads"])) {
    allow_only(read, {"tokens", "columns"});
    CustomTile::Read& region = tile.reads.emplace_back();
    region.whole_sequence = read["tokens"] && one_of(read["tokens"], {"own", "sequence"}) == "sequence";
    if (read["columns"]) region.columns = expression_of(read["columns"], knobs);
  }
  if (tile.reads.size() != in.size())
    node["reads"].refuse(fmt::format("must have a region for each of the {} inputs", in.size()));
  const Shape shape = shape_of(node["shape"], builder.token_axes());
  read_source(locate(node["file"]), tile);

  std::vector<View> operands(in.size());
  std::ranges::transform(in, operands.begin(),
                         [&call](const Value& value) { return call.builder.dense_or_weight(value); });
  return builder.result(builder.rows().custom(builder.role(), operands, size_of(shape), tile), shape);
}

}  // namespace megaloom::graph_file
