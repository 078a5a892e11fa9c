// The emulated driver is also a cuBLAS and an NCCL, for a test that links it under their names. They compute nothing,
// but refuse a call in the wrong context, on the wrong stream or past the end of its memory. A product takes 1 us, and
// a collective 100.

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/mocks/emulated_gpus.h"

namespace {

using megaloom::mock::current_gpu;
using megaloom::mock::enqueue;
using megaloom::mock::owner_of;

struct Handle {
  int gpu = current_gpu();
  CUstream stream = nullptr;
};

struct Communicator {
  int gpu;
  std::size_t size;
};

/// The open group's calls.
struct Group {
  bool is_open = false;
  std::size_t size = 0;
  std::vector<std::tuple<std::string, std::size_t, int>> calls;
};

Group& group() {
  static Group only;
  return only;
}

int exchange(const char* name, const void* source, std::size_t sent, void* destination, std::size_t received, int type,
             const Communicator& own, CUstream stream) {
  const std::size_t bytes = type == 9 ? 2 : 4;
  if (!group().is_open || owner_of(source, bytes * sent) != own.gpu ||
      owner_of(destination, bytes * received) != own.gpu)
    return 1;
  group().size = own.size;
  group().calls.emplace_back(name, sent, type);
  return enqueue(name, stream, 100);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int cublasCreate_v2(void** handle) {
  *handle = new Handle;
  return 0;
}

int cublasDestroy_v2(void* handle) {
  delete static_cast<Handle*>(handle);
  return 0;
}

int cublasSetStream_v2(void* handle, CUstream stream) {
  static_cast<Handle*>(handle)->stream = stream;
  return 0;
}

int cublasSetWorkspace_v2(void* handle, void* workspace, std::size_t bytes) {
  return owner_of(workspace, bytes) == static_cast<Handle*>(handle)->gpu ? 0 : 1;
}

int cublasGemmEx(void* handle, int /*a_order*/, int /*b_order*/, int m, int n, int k, const void* /*alpha*/,
                 const void* a, int /*a_type*/, int /*lda*/, const void* b, int /*b_type*/, int /*ldb*/,
                 const void* /*beta*/, void* c) {
  const auto [gpu, stream] = *static_cast<Handle*>(handle);
  const bool fits =
      owner_of(a, 2UL * m * k) == gpu && owner_of(b, 2UL * k * n) == gpu && owner_of(c, 2UL * m * n) == gpu;
  return fits && gpu == current_gpu() ? enqueue("product", stream, 1) : 1;
}

const char* ncclGetErrorString(int /*status*/) { return "invalid usage"; }

int ncclCommInitAll(void** communicators, int count, const int* gpus) {
  if (std::getenv("MOCK_STUCK") != nullptr) std::this_thread::sleep_for(std::chrono::minutes(1));
  for (int rank = 0; rank < count; ++rank)
    communicators[rank] = new Communicator{gpus[rank], static_cast<std::size_t>(count)};
  return 0;
}

int ncclCommAbort(void* communicator) {
  delete static_cast<Communicator*>(communicator);
  return 0;
}

int ncclGroupStart() { return std::exchange(group().is_open, true) ? 1 : 0; }

int ncclGroupEnd() {
  const auto [is_open, size, calls] = std::exchange(group(), {});
  return !calls.empty() && calls.size() == size && std::ranges::count(calls, calls.front()) == std::ssize(calls) ? 0
                                                                                                                 : 1;
}

int ncclAllReduce(const void* source, void* destination, std::size_t count, int type, int /*operation*/,
                  void* communicator, CUstream stream) {
  return exchange("all-reduce", source, count, destination, count, type, *static_cast<Communicator*>(communicator),
                  stream);
}

int ncclReduceScatter(const void* source, void* destination, std::size_t count, int type, int /*operation*/,
                      void* communicator, CUstream stream) {
  const Communicator& own = *static_cast<Communicator*>(communicator);
  return exchange("reduce-scatter", source, count * own.size, destination, count, type, own, stream);
}

int ncclAllGather(const void* source, void* destination, std::size_t count, int type, void* communicator,
                  CUstream stream) {
  const Communicator& own = *static_cast<Communicator*>(communicator);
  return exchange("all-gather", source, count, destination, count * own.size, type, own, stream);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
