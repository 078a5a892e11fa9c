#include "profiler/measure/gpu_profile.h"

#include "codegen/manifest.h"
#include "codegen/nvrtc.h"
#include "core/support/error.h"
#include "core/support/statistics.h"
#include "profiler/capture/counters.h"
#include "profiler/capture/cupti_activity.h"
#include "profiler/capture/task_recorder.h"
#include "profiler/measure/probes.h"
#include "validate/nvtx_range.h"

namespace megaloom {
namespace {

using trace::Time;

class GpuProfile {
 public:
  GpuProfile(runtime::CudaDevice& device, Timer& timer, Checker& checker, const Plan& plan)
      : device_(device),
        timer_(timer),
        checker_(checker),
        checks_drafts_(plan.target.checks_drafts()),
        trace_(trace::outline(plan)),
        plain_(checker.admit(build_for_gpu(plan))),
        traced_(checker.open({make_manifest(plan), compile_cubin(plan, true).image})),
        recorder_(device, traced_->team(), trace_.workers,
                  std::min(static_cast<int>(trace_.tasks.size()), TaskRecorder::kMaxTasks)) {
    if (checker.logits_of(*traced_) != checker.logits_of(*plain_)) throw WrongResult("tracing changed the logits");
  }

  trace::Trace record(const std::vector<Plan>& baselines, int steps) && {
    constexpr Time kFineStep = 128;
    const Time timer_step = trace_.provenance.timer_step = measure_clock_step(device_);
    if (timer_step > kFineStep) {
      trace_.notices.push_back(fmt::format(
          "this GPU's clock steps by {} ns, so a single task's times are coarse; sums over many tasks still hold",
          timer_step));
    }
    const auto samples = timer_.interleave({[&] { plain_->repeat(); }, [&] { traced_->repeat(); }}, 6, 10);
    trace_.provenance.untraced_us = median(samples[0]);
    trace_.provenance.traced_us = median(samples[1]);
    for (int step = 0; step < steps; ++step) record_step();
    if (baselines.empty()) return std::move(trace_);
    if (timer_.refusal().empty()) {
      attempt("the baselines' kernels", [&] { record_baselines(baselines); });
    } else {
      trace_.notices.push_back("no activity records: " + timer_.refusal());
    }

    timer_.release_cupti();
    const auto replay = [this] {
      plain_->repeat();
      device_.synchronize();
    };
    attempt("DRAM samples", [&] { trace_.dram = sample_dram(replay, trace_.provenance.untraced_us); });
    attempt("hardware counters", [&] { trace_.counters = read_counters(replay); });
    plain_->team().finish();
    return std::move(trace_);
  }

 private:
  void attempt(const char* what, const std::function<void()>& collect) {
    const NvtxRange range(what);
    try {
      collect();
    } catch (const EnvironmentError& error) {
      trace_.notices.push_back(fmt::format("no {}: {}", what, error.what()));
    }
  }

  /// Runs `work` and, if CUPTI allows, adds what the GPU did to the trace. Returns the last kernel's record.
  std::optional<trace::Activity> observe(const std::string& track, const std::function<void()>& work) {
    if (!timer_.refusal().empty()) {
      work();
      return std::nullopt;
    }
    std::optional<trace::Activity> last;
    for (const GpuActivity& record : CuptiActivity::record(work)) {
      if (origin_ == 0 && record.is_timed()) origin_ = record.start_ns;
      if (!record.is_timed() || record.start_ns < origin_) {
        ++trace_.dropped;
        continue;
      }
      trace_.activities.push_back({record.is_copy ? "copies" : track, record.name,
                                   static_cast<Time>(record.start_ns - origin_),
                                   static_cast<Time>(record.end_ns - origin_)});
      if (!record.is_copy) last = trace_.activities.back();
    }
    return last;
  }

  void record_step() {
    const NvtxRange range("traced step");
    const std::optional<trace::Activity> kernel = observe("megakernel", [this] {
      traced_->step(checker_.last_step());
      if (!checks_drafts_) traced_->keep_last_rows();
      traced_->repeat();  // so that the recorded step finds the caches as a running engine would
      recorder_.reset();
      traced_->repeat();
      traced_->team().finish();
    });
    TaskRecorder::Recording recording = recorder_.collect();
    if (!kernel) return add_step(trace_, std::move(recording), trace_.steps.empty() ? 0 : trace_.steps.back().end);
    // The two clocks need not share an epoch, so the spans are centred in their launch's record.
    const Time duration = kernel->end - kernel->start;
    const Time start = kernel->start + std::max<Time>(duration - recording.duration, 0) / 2;
    add_step(trace_, std::move(recording), start, duration);
  }

  void record_baselines(const std::vector<Plan>& baselines) {
    CuptiActivity::look_inside_graphs();
    for (const Plan& baseline : baselines) {
      const std::unique_ptr<Session> session = checker_.admit(build_for_gpu(baseline));
      observe(baseline.chosen_knobs().at("launch") + " baseline", [&] {
        session->repeat();
        device_.synchronize();
      });
    }
  }

  runtime::CudaDevice& device_;
  Timer& timer_;
  Checker& checker_;
  bool checks_drafts_;
  trace::Trace trace_;
  std::unique_ptr<Session> plain_;
  std::unique_ptr<Session> traced_;
  TaskRecorder recorder_;
  std::uint64_t origin_ = 0;  ///< of the trace's clock, on CUPTI's
};

}  // namespace

trace::Trace profile_on_gpu(runtime::CudaDevice& device, Timer& timer, Checker& checker, const Plan& plan,
                            const std::vector<Plan>& baselines, int steps) {
  return GpuProfile(device, timer, checker, plan).record(baselines, steps);
}

}  // namespace megaloom
