#include <thread>

#include "core/ir/cards.h"
#include "core/support/error.h"
#include "core/support/statistics.h"
#include "db/studies/study.h"
#include "tuner/trials/executor.h"

namespace megaloom {
namespace {

class RecordedEvaluator : public Evaluator {
 public:
  RecordedEvaluator(const std::vector<Trial>& trials, std::unique_ptr<Backend> simulator, const Workload& workload)
      : simulator_(std::move(simulator)), workload_(workload) {
    for (const Trial& trial : trials) trials_.emplace(trial.knobs, trial);
  }

  std::vector<double> time(const Plan& plan, double /*hopeless_us*/) override {
    const auto found = trials_.find(plan.chosen_knobs());
    if (found == trials_.end()) throw InputError("the recording has no trial of {}", to_text(plan.changed_knobs()));
    const Trial& trial = found->second;
    switch (trial.verdict) {
      case Verdict::kOk: break;
      case Verdict::kCompileError: throw Bug("{}", trial.detail);
      case Verdict::kWrongResult: throw WrongResult("{}", trial.detail);
      case Verdict::kHang: throw Error(Failure::kHang, trial.detail);
      case Verdict::kFault: throw Error(Failure::kFault, trial.detail);
    }
    std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(median(trial.samples_us)) *
                                trial.samples_us.size());
    return trial.samples_us;
  }

  Comparison compare(const std::vector<Plan>& plans) override {
    Comparison comparison;
    for (const Plan& plan : plans) comparison.samples.push_back(time(plan, 0));
    return comparison;
  }

  trace::Trace trace(const Plan& plan, const std::vector<Plan>& baselines, int steps) override {
    return simulator_->evaluator(workload_, plan)->trace(plan, baselines, steps);
  }

 private:
  std::unique_ptr<Backend> simulator_;
  const Workload& workload_;
  std::map<Knobs, Trial> trials_;
};

class RecordedBackend : public Backend {
 public:
  explicit RecordedBackend(const std::string& path)
      : database_(path, Database::Mode::kRead), studies_(database_.studies()) {
    if (studies_.empty()) throw InputError("{}: has no trials to replay", path);
    const std::string& device = studies_.back().key.device;
    card_ = nearest_card(device, arch_named_in(device).capability).flag;
    machine_ = open_simulator(card_)->machine();
    machine_.device = "a recording of " + device.substr(0, device.rfind(", "));
    machine_.timer = machine_.method = "a recording";
  }

  [[nodiscard]] Machine machine() const override { return machine_; }

  std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) override {
    const std::string graph = graph_key(workload, {});
    const auto study = std::ranges::find_if(studies_.rbegin(), studies_.rend(), [&](const StoredStudy& one) {
      return one.key.graph == graph && one.key.batch == plan.target.batch && one.key.context == plan.target.context;
    });
    if (study == studies_.rend()) {
      throw InputError("{}: has no trials of {} at batch {} and context {}", database_.path(), workload.name,
                       plan.target.batch, plan.target.context);
    }
    return std::make_unique<RecordedEvaluator>(database_.trials(study->id), open_simulator(card_), workload);
  }

 private:
  Database database_;
  std::vector<StoredStudy> studies_;
  std::string card_;
  Machine machine_;
};

}  // namespace

std::unique_ptr<Backend> open_recording(const std::string& database) {
  return std::make_unique<RecordedBackend>(database);
}

}  // namespace megaloom
