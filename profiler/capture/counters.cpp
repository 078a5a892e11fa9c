#include "profiler/capture/counters.h"

#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/support/error.h"
#include "profiler/capture/cupti_library.h"
#include "runtime/device/cuda_driver.h"

// Every call here takes one struct that starts with its own size. This fills it, calls, and gives it back.
#define MEGALOOM_ASK(function, Params, ...)                            \
  [&] {                                                                \
    Params params = {.structSize = Params##_STRUCT_SIZE, __VA_ARGS__}; \
    MEGALOOM_CUPTI(function, &params);                                 \
    return params;                                                     \
  }()

namespace megaloom {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// Releases a CUPTI object when the result goes. There is nothing to do if that fails.
std::shared_ptr<void> on_release(const std::function<void()>& release) {
  return {nullptr, [release](void* /*nothing*/) {
            try {
              release();
            } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
            }
          }};
}

/// Turns metric names into a configuration of counters, and the counters' data back into metrics.
class Metrics {
 public:
  Metrics(CUpti_ProfilerType type, std::vector<const char*> metric_names) : names(std::move(metric_names)) {
    MEGALOOM_ASK(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params);
    const char* chip = MEGALOOM_ASK(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params).pChipName;
    host_ = MEGALOOM_ASK(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params, .profilerType = type,
                         .pChipName = chip)
                .pHostObject;
    MEGALOOM_ASK(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params, .pHostObject = host_,
                 .ppMetricNames = names.data(), .numMetrics = names.size());
    config.resize(MEGALOOM_ASK(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params,
                               .pHostObject = host_)
                      .configImageSize);
    MEGALOOM_ASK(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params, .pHostObject = host_,
                 .configImageSize = config.size(), .pConfigImage = config.data());
  }

  std::vector<double> evaluate(const Bytes& data, std::size_t range) {
    std::vector<double> values(names.size());
    MEGALOOM_ASK(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params,
                 .pHostObject = host_, .pCounterDataImage = data.data(), .counterDataImageSize = data.size(),
                 .rangeIndex = range, .ppMetricNames = names.data(), .numMetrics = names.size(),
                 .pMetricValues = values.data());
    return values;
  }

  std::vector<const char*> names;
  Bytes config;

 private:
  CUpti_Profiler_Host_Object* host_ = nullptr;
  std::shared_ptr<void> release_ = on_release([this] {
    MEGALOOM_ASK(cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize_Params, .pHostObject = host_);
  });
};

/// The sampler also sees the quiet before and after the step. Keeps what lies between, timed from its start.
std::vector<trace::DramSample> trim(std::vector<trace::DramSample> samples) {
  if (samples.empty()) throw EnvironmentError("PM sampling returned no samples");
  const double threshold = std::ranges::max(samples, {}, &trace::DramSample::bytes).bytes / 20;
  const auto is_busy = [threshold](const trace::DramSample& sample) { return sample.bytes >= threshold; };
  while (!is_busy(samples.back())) samples.pop_back();
  samples.erase(samples.begin(), std::ranges::find_if(samples, is_busy));
  const trace::Time origin = samples.front().start;
  for (trace::DramSample& sample : samples) sample = {sample.start - origin, sample.end - origin, sample.bytes};
  return samples;
}

}  // namespace

std::map<std::string, double> read_counters(const std::function<void()>& step) {
  constexpr int kMostPasses = 16;
  const std::map<std::string, const char*> wanted = {
      {"dram_read_bytes", "dram__bytes_read.sum"},
      {"dram_write_bytes", "dram__bytes_write.sum"},
      {"l2_hit_percent", "lts__t_sector_hit_rate.pct"},
      {"sm_active_percent", "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"},
      {"tensor_active_percent", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"}};
  std::vector<const char*> names;
  names.reserve(wanted.size());
  for (const auto& [key, name] : wanted) names.push_back(name);
  Metrics metrics(CUPTI_PROFILER_TYPE_RANGE_PROFILER, names);

  CUcontext context = nullptr;
  runtime::check(runtime::driver().cuCtxGetCurrent(&context), "find the context");
  auto* profiler =
      MEGALOOM_ASK(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params, .ctx = context).pRangeProfilerObject;
  const auto release = on_release([&] {
    MEGALOOM_ASK(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params, .pRangeProfilerObject = profiler);
  });
  Bytes data(MEGALOOM_ASK(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params,
                          .pRangeProfilerObject = profiler, .pMetricNames = names.data(), .numMetrics = names.size(),
                          .maxNumOfRanges = 1, .maxNumRangeTreeNodes = 1)
                 .counterDataSize);
  MEGALOOM_ASK(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params,
               .pRangeProfilerObject = profiler, .counterDataSize = data.size(), .pCounterData = data.data());
  MEGALOOM_ASK(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params, .pRangeProfilerObject = profiler,
               .configSize = metrics.config.size(), .pConfig = metrics.config.data(),
               .counterDataImageSize = data.size(), .pCounterDataImage = data.data(), .range = CUPTI_AutoRange,
               .replayMode = CUPTI_UserReplay, .maxRangesPerPass = 1, .numNestingLevels = 1, .minNestingLevel = 1,
               .targetNestingLevel = 1);

  for (int pass = 0, done = 0; done == 0; ++pass) {
    if (pass == kMostPasses) throw EnvironmentError("the range profiler wants more than {} passes", kMostPasses);
    MEGALOOM_ASK(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params, .pRangeProfilerObject = profiler);
    step();
    done = MEGALOOM_ASK(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params, .pRangeProfilerObject = profiler)
               .isAllPassSubmitted;
  }
  MEGALOOM_ASK(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params, .pRangeProfilerObject = profiler);

  const std::vector<double> values = metrics.evaluate(data, 0);
  std::map<std::string, double> counters;
  auto value = values.begin();
  for (const auto& [key, name] : wanted) counters[key] = *value++;
  std::erase_if(counters, [](const auto& counter) { return !std::isfinite(counter.second); });
  return counters;
}

std::vector<trace::DramSample> sample_dram(const std::function<void()>& step, double step_us) {
  constexpr std::uint32_t kMostSamples = 20'000;
  Metrics metrics(CUPTI_PROFILER_TYPE_PM_SAMPLING, {"dram__bytes_read.sum"});
  auto* sampler = MEGALOOM_ASK(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params).pPmSamplingObject;
  const auto release = on_release(
      [&] { MEGALOOM_ASK(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params, .pPmSamplingObject = sampler); });
  MEGALOOM_ASK(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params, .pPmSamplingObject = sampler,
               .configSize = metrics.config.size(), .pConfig = metrics.config.data(),
               .hardwareBufferSize = std::size_t{256} << 20,
               .samplingInterval = static_cast<std::uint64_t>(std::max(2000.0, step_us / 2)),
               .triggerMode = CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL);
  Bytes data(MEGALOOM_ASK(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params,
                          .pPmSamplingObject = sampler, .pMetricNames = metrics.names.data(), .numMetrics = 1,
                          .maxSamples = kMostSamples)
                 .counterDataSize);
  MEGALOOM_ASK(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params,
               .pPmSamplingObject = sampler, .counterDataSize = data.size(), .pCounterData = data.data());

  MEGALOOM_ASK(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params, .pPmSamplingObject = sampler);
  step();
  MEGALOOM_ASK(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params, .pPmSamplingObject = sampler);
  MEGALOOM_ASK(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params, .pPmSamplingObject = sampler,
               .pCounterDataImage = data.data(), .counterDataImageSize = data.size());

  const std::size_t count = MEGALOOM_ASK(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params,
                                         .pCounterDataImage = data.data(), .counterDataImageSize = data.size())
                                .numCompletedSamples;
  std::vector<trace::DramSample> samples;
  for (std::size_t index = 0; index < count; ++index) {
    const auto info =
        MEGALOOM_ASK(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params,
                     .pPmSamplingObject = sampler, .pCounterDataImage = data.data(),
                     .counterDataImageSize = data.size(), .sampleIndex = index);
    const trace::DramSample sample = {static_cast<trace::Time>(info.startTimestamp),
                                      static_cast<trace::Time>(info.endTimestamp), metrics.evaluate(data, index)[0]};
    // The first sample counts from an arbitrary moment.
    if (index > 0 && sample.end > sample.start && sample.bytes >= 0) samples.push_back(sample);
  }
  return trim(samples);
}

}  // namespace megaloom
