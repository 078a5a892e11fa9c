#include "profiler/capture/timer.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "core/support/error.h"
#include "profiler/capture/cupti_activity.h"
#include "runtime/launcher/cuda_driver.h"
#include "runtime/nvtx_range.h"

namespace megaloom {

using launcher::check;
using launcher::driver;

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

}  // namespace

Timer::Timer(launcher::CudaDevice& device) : device_(device) {
  try {
    cupti_ = std::make_unique<CuptiActivity>();
  } catch (const EnvironmentError& error) {
    refusal_ = error.what();
  }
}

Timer::~Timer() = default;

void Timer::release_cupti() { cupti_.reset(); }

std::vector<double> Timer::time(const Step& step, int count) {
  const NvtxRange range("timing");
  if (!cupti_) return time_with_events(step, count);
  device_.synchronize();
  std::vector<double> samples = durations(CuptiActivity::record([&] {
    for (int run = 0; run <= count; ++run) step();
    device_.synchronize();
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
