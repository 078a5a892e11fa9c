#include "profiler/capture/timer.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "core/support/error.h"
#include "profiler/capture/await_gpus.h"
#include "runtime/device/cuda_driver.h"
#include "validate/nvtx_range.h"

namespace megaloom {

using runtime::Driver;
using runtime::driver;

namespace {

/// Of each launch but the first, from its first kernel's start to its last one's end.
std::vector<double> durations(const std::vector<GpuActivity>& records) {
  std::map<std::uint32_t, GpuActivity> launches;
  for (const GpuActivity& record : records) {
    if (record.is_copy) continue;
    GpuActivity& whole = launches.try_emplace(record.launch, record).first->second;
    whole.start_ns = record.is_timed() ? std::min(whole.start_ns, record.start_ns) : 0;
    whole.end_ns = std::max(whole.end_ns, record.end_ns);
  }
  if (!launches.empty()) launches.erase(launches.begin());
  std::vector<double> samples;
  for (const auto& [id, whole] : launches) {
    if (whole.is_timed()) samples.push_back(static_cast<double>(whole.end_ns - whole.start_ns) / 1e3);
  }
  return samples;
}

/// Events on one GPU's stream.
class Marks {
 public:
  Marks(runtime::CudaDevice& gpu, int count) : gpu_(gpu) {
    for (int mark = 0; mark < count; ++mark) {
      CUevent event = nullptr;
      call_on(gpu, "create an event", &Driver::cuEventCreate, &event, CU_EVENT_DEFAULT);
      events_.emplace_back(event, driver().cuEventDestroy);
    }
  }

  void record(int mark) const {
    call_on(gpu_, "record an event", &Driver::cuEventRecord, events_[mark].get(), gpu_.stream());
  }

  [[nodiscard]] double microseconds_after(int mark) const {
    float milliseconds = 0;
    call_on(gpu_, "read an event", &Driver::cuEventElapsedTime, &milliseconds, events_[mark].get(),
            events_[mark + 1].get());
    return milliseconds * 1e3;
  }

 private:
  runtime::CudaDevice& gpu_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

}  // namespace

Timer::Timer(runtime::CudaDevice& device) : gpus_{&device} {
  try {
    cupti_ = std::make_unique<CuptiActivity>();
  } catch (const EnvironmentError& error) {
    refusal_ = error.what();
  }
}

Timer::Timer(std::vector<runtime::CudaDevice*> gpus) : gpus_(std::move(gpus)) {}

std::string Timer::method() const {
  if (gpus_.size() > 1) return fmt::format("CUDA events on the slowest of {} GPUs", gpus_.size());
  return cupti_ ? "CUPTI" : "CUDA events";
}

std::vector<double> Timer::time(const Step& step, int count) {
  const NvtxRange range("timing");
  if (!cupti_) return time_with_events(step, count);
  gpus_.front()->synchronize();
  std::vector<double> samples = durations(CuptiActivity::record([&] {
    for (int run = 0; run <= count; ++run) step();
    gpus_.front()->synchronize();
  }));
  lost_records_ += std::max(count - static_cast<int>(samples.size()), 0);
  if (2 * std::ssize(samples) >= count && std::ssize(samples) <= count) return samples;
  refusal_ = fmt::format("CUPTI returned {} usable records for {} launches", samples.size(), count);
  cupti_.reset();
  return time_with_events(step, count);
}

std::vector<std::vector<double>> Timer::interleave(const std::vector<Step>& steps, int rounds, int count) {
  std::vector<std::vector<double>> samples(steps.size());
  std::vector<std::size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random(1);
  for (int round = 0; round < rounds; ++round) {
    // A step that draws much power lowers the clocks for whichever comes next, so that must not always be the same.
    std::ranges::shuffle(order, random);
    for (const std::size_t index : order) {
      const std::vector<double> more = time(steps[index], count);
      samples[index].insert(samples[index].end(), more.begin(), more.end());
    }
  }
  return samples;
}

std::vector<double> Timer::time_with_events(const Step& step, int count) {
  std::vector<Marks> marks;
  marks.reserve(gpus_.size());
  for (runtime::CudaDevice* gpu : gpus_) marks.emplace_back(*gpu, count + 1);
  for (int run = 0; run <= count; ++run) {
    step();
    for (const Marks& own : marks) own.record(run);
  }
  await_gpus(gpus_);
  std::vector<double> samples(count);
  for (int run = 0; run < count; ++run) {
    for (const Marks& own : marks) samples[run] = std::max(samples[run], own.microseconds_after(run));
  }
  return samples;
}

}  // namespace megaloom
