#include "profiler/capture/cupti_activity.h"

#include <cupti_activity.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/support/error.h"

namespace megaloom {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{1} << 20;

/// CUPTI's callbacks take no context, and run on a thread of its own.
struct Inbox {
  std::mutex mutex;
  std::vector<GpuActivity> records;
  decltype(cuptiActivityGetNextRecord)* next_record = nullptr;
};

Inbox& inbox() {
  static auto* const kInbox = new Inbox;  // CUPTI may still call during exit
  return *kInbox;
}

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *buffer = new std::uint8_t[kBufferBytes];
  *size = kBufferBytes;
  *max_records = 0;
}

void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*size*/,
                          std::size_t used) {
  const std::scoped_lock lock(inbox().mutex);
  for (CUpti_Activity* record = nullptr; inbox().next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(record);
      if (kernel.graphId == 0) inbox().records.push_back({kernel.correlationId, kernel.start, kernel.end});
    } else if (record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
      const auto& graph = *reinterpret_cast<CUpti_ActivityGraphTrace2*>(record);
      inbox().records.push_back({graph.correlationId, graph.start, graph.end});
    }
  }
  delete[] buffer;
}

void check(const ToolkitLibrary& library, CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* name = "an unknown error";
  MEGALOOM_IMPORT(library, cuptiGetResultString)(result, &name);
  throw EnvironmentError("CUPTI refused with {}; is another profiler attached?", name);
}

}  // namespace

CuptiActivity::CuptiActivity() : library_("cupti") {
  inbox().next_record = MEGALOOM_IMPORT(library_, cuptiActivityGetNextRecord);
  check(library_, MEGALOOM_IMPORT(library_, cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer));
  record([] {});
}

std::vector<GpuActivity> CuptiActivity::record(const std::function<void()>& work) {
  enable(true);
  work();
  check(library_, MEGALOOM_IMPORT(library_, cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  enable(false);
  const std::scoped_lock lock(inbox().mutex);
  std::ranges::sort(inbox().records, {}, &GpuActivity::launch);
  return std::exchange(inbox().records, {});
}

// A graph is traced whole: a record for each of its kernels would slow the baselines.
void CuptiActivity::enable(bool on) const {
  const auto set =
      on ? MEGALOOM_IMPORT(library_, cuptiActivityEnable) : MEGALOOM_IMPORT(library_, cuptiActivityDisable);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_GRAPH_TRACE}) {
    check(library_, set(kind));
  }
}

}  // namespace megaloom
