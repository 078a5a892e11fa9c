#include "profiler/capture/cupti_activity.h"

#include <cupti_activity.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "profiler/capture/cupti_library.h"

namespace megaloom {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{1} << 20;
constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_GRAPH_TRACE,
                               CUPTI_ACTIVITY_KIND_MEMCPY};

/// CUPTI's callbacks take no context, and run on a thread of its own.
struct Inbox {
  std::mutex mutex;
  std::vector<GpuActivity> records;
  decltype(cuptiActivityGetNextRecord)* next_record = MEGALOOM_IMPORT(cupti_library(), cuptiActivityGetNextRecord);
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

// Later versions of a record only add fields at its end.
void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*size*/,
                          std::size_t used) {
  const std::scoped_lock lock(inbox().mutex);
  std::vector<GpuActivity>& records = inbox().records;
  for (CUpti_Activity* record = nullptr; inbox().next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel9*>(record);
      records.push_back(
          {false, kernel.name != nullptr ? kernel.name : "", kernel.correlationId, kernel.start, kernel.end});
    } else if (record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
      const auto& graph = *reinterpret_cast<CUpti_ActivityGraphTrace2*>(record);
      records.push_back({false, "graph", graph.correlationId, graph.start, graph.end});
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<CUpti_ActivityMemcpy5*>(record);
      const char* way = copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? " B to the GPU" : " B from the GPU";
      records.push_back({true, std::to_string(copy.bytes) + way, copy.correlationId, copy.start, copy.end});
    }
  }
  delete[] buffer;
}

std::vector<GpuActivity> drain() {
  MEGALOOM_CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(inbox().mutex);
  return std::exchange(inbox().records, {});
}

}  // namespace

// Records stay on throughout: switching them off and on between measurements crashes CUPTI once graphs exist.
CuptiActivity::CuptiActivity() {
  inbox();
  MEGALOOM_CUPTI(cuptiActivityRegisterCallbacks, lend_buffer, read_buffer);
  for (const CUpti_ActivityKind kind : kKinds) MEGALOOM_CUPTI(cuptiActivityEnable, kind);
}

CuptiActivity::~CuptiActivity() {
  for (const CUpti_ActivityKind kind : kKinds) MEGALOOM_IMPORT(cupti_library(), cuptiActivityDisable)(kind);
}

std::vector<GpuActivity> CuptiActivity::record(const std::function<void()>& work) {
  drain();
  work();
  std::vector<GpuActivity> records = drain();
  std::ranges::stable_sort(records, {}, &GpuActivity::launch);
  return records;
}

void CuptiActivity::look_inside_graphs() { MEGALOOM_CUPTI(cuptiActivityDisable, CUPTI_ACTIVITY_KIND_GRAPH_TRACE); }

}  // namespace megaloom
