#include "profiler/capture/timer.h"

#include "core/support/error.h"
#include "profiler/capture/cupti_activity.h"
#include "runtime/launcher/cuda_driver.h"

namespace megaloom {

using launcher::check;
using launcher::driver;

Timer::Timer(launcher::CudaDevice& device) : device_(device) {
  try {
    cupti_ = std::make_unique<CuptiActivity>();
  } catch (const EnvironmentError& error) {
    refusal_ = error.what();
  }
}

Timer::~Timer() = default;

std::vector<double> Timer::time(const Step& step, int count) {
  if (!cupti_) return time_with_events(step, count);
  device_.synchronize();
  const std::vector<GpuActivity> records = cupti_->record([&] {
    for (int run = 0; run <= count; ++run) step();
    device_.synchronize();
  });
  std::vector<double> samples;
  for (std::size_t run = 1; run < records.size(); ++run) {
    if (records[run].is_timed())
      samples.push_back(static_cast<double>(records[run].end_ns - records[run].start_ns) / 1e3);
  }
  lost_records_ += std::max(count - static_cast<int>(samples.size()), 0);
  if (2 * std::ssize(samples) >= count && std::ssize(samples) <= count) return samples;
  refusal_ = fmt::format("CUPTI returned {} usable records for {} launches", samples.size(), count);
  cupti_.reset();
  return time_with_events(step, count);
}

std::vector<std::vector<double>> Timer::interleave(const std::vector<Step>& steps, int rounds, int count) {
  std::vector<std::vector<double>> samples(steps.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < steps.size(); ++turn) {
      const std::size_t index = (round + turn) % steps.size();
      const std::vector<double> more = time(steps[index], count);
      samples[index].insert(samples[index].end(), more.begin(), more.end());
    }
  }
  return samples;
}

std::vector<double> Timer::time_with_events(const Step& step, int count) {
  std::vector<std::shared_ptr<CUevent_st>> marks;
  for (int run = 0; run <= count; ++run) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
    marks.emplace_back(event, driver().cuEventDestroy);
  }
  for (const auto& mark : marks) {
    step();
    check(driver().cuEventRecord(mark.get(), device_.stream()), "record an event");
  }
  device_.synchronize();
  std::vector<double> samples;
  for (int run = 0; run < count; ++run) {
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, marks[run].get(), marks[run + 1].get()), "read an event");
    samples.push_back(milliseconds * 1e3);
  }
  return samples;
}

}  // namespace megaloom
