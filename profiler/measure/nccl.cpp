#include "profiler/measure/nccl.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "core/support/error.h"

namespace megaloom {
namespace {

// The few entry points and constants that we use are declared here, so that building needs no NCCL.
template <class... Args>
void call(const ToolkitLibrary& library, const char* function, Args... args) {
  const int status = library.find<int(Args...)>(function)(args...);
  if (status == 0) return;
  throw EnvironmentError("{} failed: {}", function, library.find<const char*(int)>("ncclGetErrorString")(status));
}

}  // namespace

Nccl::Nccl(std::vector<runtime::CudaDevice*> gpus, std::chrono::seconds patience) : gpus_(std::move(gpus)) {
  std::vector<int> ordinals(gpus_.size());
  std::ranges::transform(gpus_, ordinals.begin(), &runtime::CudaDevice::ordinal);
  // This call cannot be cancelled, so it gets a thread that owns all it needs and can be left behind.
  std::packaged_task start([library = library_, ordinals] {
    std::vector<void*> started(ordinals.size());
    call(library, "ncclCommInitAll", started.data(), static_cast<int>(ordinals.size()), ordinals.data());
    return started;
  });
  std::future<std::vector<void*>> started = start.get_future();
  std::thread(std::move(start)).detach();
  if (started.wait_for(patience) != std::future_status::ready)
    throw EnvironmentError("NCCL did not start within {} s", patience.count());
  communicators_ = started.get();
}

Nccl::~Nccl() {
  for (void* communicator : communicators_) abort_(communicator);
}

void Nccl::enqueue(const Exchange& exchange, std::span<const Ends> ends) const {
  // One thread drives all ranks, so outside a group the first call would wait for the others.
  call(library_, "ncclGroupStart");
  try {
    for (std::size_t rank = 0; rank < gpus_.size(); ++rank) enqueue_on(rank, exchange, ends[rank]);
  } catch (const EnvironmentError&) {
    library_.find<int()>("ncclGroupEnd")();  // which then drops the group
    throw;
  }
  call(library_, "ncclGroupEnd");
}

void Nccl::enqueue_on(std::size_t rank, const Exchange& exchange, const Ends& ends) const {
  constexpr int kSum = 0;
  constexpr int kInt32 = 2;
  constexpr int kFloat32 = 7;
  constexpr int kBfloat16 = 9;
  const int type = exchange.type == DType::kBf16 ? kBfloat16 : (exchange.type == DType::kF32 ? kFloat32 : kInt32);
  const runtime::CudaDevice::Entered entered(*gpus_[rank]);
  CUstream_st* const stream = gpus_[rank]->stream();
  if (exchange.kind == Collective::Kind::kAllGather)
    return call(library_, "ncclAllGather", ends.source, ends.destination, exchange.count, type, communicators_[rank],
                stream);
  call(library_, exchange.kind == Collective::Kind::kAllReduce ? "ncclAllReduce" : "ncclReduceScatter", ends.source,
       ends.destination, exchange.count, type, kSum, communicators_[rank], stream);
}

}  // namespace megaloom
