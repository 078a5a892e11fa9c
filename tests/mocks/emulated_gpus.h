#pragma once

// What the emulated driver shares with the stand-ins for cuBLAS and NCCL.

#include <cuda.h>

#include <functional>
#include <string>

namespace megaloom::mock {

/// That of the thread's context, or -1.
int current_gpu();
/// The GPU on which all these bytes were allocated, or -1.
int owner_of(const void* data, std::size_t bytes);

/// Does the work at once, unless its stream is being captured. The stream must be the current GPU's. On GPU n, it
/// takes n + 1 times as long as given.
CUresult enqueue(
    const std::string& call, CUstream stream, float microseconds, const std::function<void()>& work = [] {});

}  // namespace megaloom::mock
