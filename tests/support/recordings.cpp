#include "tests/support/recordings.h"

#include "core/support/text.h"
#include "tuner/search/search.h"
#include "tuner/tune.h"

namespace megaloom::test {
namespace {

const Varied kVaried = {
    {"page_kb", {}}, {"qkv.placement", {"spread"}}, {"o.signal", {}}, {"down.signal", {}}, {"ring_pages", {"4", "5"}}};

}  // namespace

Replayed::Replayed() { write_file(model, tiny_config()); }

void Replayed::record(const std::function<void(Trial&)>& script) const {
  const Workload workload = tiny_model();
  const Target target = {.context = 128};
  SearchSpace space(workload.graph, target, {}, kVaried, open_calibration("h100"));
  std::vector<Trial> trials;
  for (const auto search = exhaustive_search(space); const Point* point = search->ask();) {
    script(trials.emplace_back(Trial{point->knobs, Verdict::kOk, "", {100}, point->changes}));
  }
  std::filesystem::remove(recording);
  Database file(recording);
  file.add(file.open_study(study_of(workload, target, {.device = "H100", .workers = 132}), {}).id, trials);
}

Replayed::Arguments Replayed::tune(const Arguments& more) const {
  Arguments all = {"tune", model, "--db", database, "--replay", recording};
  for (const auto& [knob, values] : kVaried)
    all.insert(all.end(), {"--vary", knob + (values.empty() ? "" : "=") + join(values, ",")});
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

nlohmann::json Replayed::json_of(Arguments arguments) {
  arguments.emplace_back("--json");
  const Finished finished = run_megaloom(arguments);
  EXPECT_EQ(finished.exit_code, 0) << finished.errors;
  return nlohmann::json::parse(finished.output);
}

Finished Replayed::run_under(Arguments wrapper, const Arguments& arguments) {
  wrapper.push_back(binary_folder() / "megaloom");
  wrapper.insert(wrapper.end(), arguments.begin(), arguments.end());
  return run_process(wrapper).value_or(Finished{-1});
}

}  // namespace megaloom::test
