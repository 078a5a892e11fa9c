#pragma once

// Calls a user's function with a CustomTask. That class is public: docs/custom-tiles.md describes it.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/functions.cuh"

#ifdef MEGALOOM_EMULATED
#include <math.h>               // NOLINT(modernize-deprecated-headers): CUDA's functions are global
#define __device__              // NOLINT(bugprone-reserved-identifier)
#define __forceinline__ inline  // NOLINT(bugprone-reserved-identifier)
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
#endif

namespace megaloom::device {

struct CustomRead {
  int width = 0;
  int block = 0;  ///< 0 for all columns
  bool whole_sequence = false;
};

/// Events cover only the declared regions. So a read outside them is NaN and a write is dropped, which the check finds.
template <class Config>
class CustomTask : public Config {
 public:
  explicit MEGALOOM_DEVICE CustomTask(const Consumer& consumer) : consumer_(consumer) {}

  static MEGALOOM_DEVICE constexpr int threads() { return kConsumers; }
  static MEGALOOM_DEVICE int thread() { return thread_index(); }
  [[nodiscard]] MEGALOOM_DEVICE int index() const { return consumer_.at(1); }
  [[nodiscard]] MEGALOOM_DEVICE int begin() const { return index() * Config::kBlock; }
  [[nodiscard]] MEGALOOM_DEVICE int end() const { return least(begin() + Config::kBlock, Config::kWidth); }
  [[nodiscard]] MEGALOOM_DEVICE int length() const { return consumer_.sequence_tokens(); }
  [[nodiscard]] MEGALOOM_DEVICE int position() const { return consumer_.token() % length(); }

  [[nodiscard]] MEGALOOM_DEVICE float read(int input, int column) const {
    return load(input, consumer_.token(), column);
  }
  [[nodiscard]] MEGALOOM_DEVICE float read(int input, int column, int at) const {
    const bool is_declared = Config::read_of(input).whole_sequence ? at >= 0 && at < length() : at == position();
    return load(input, consumer_.token() - position() + at, is_declared ? column : -1);
  }
  MEGALOOM_DEVICE void write(int column, float value) const {
    if (column < begin() || column >= end()) return;
    reinterpret_cast<unsigned short*>(consumer_.row(0, consumer_.token()))[column] = pack_bf16(value, 0);
  }

  static MEGALOOM_DEVICE float* scratch() { return of_warp() + kConsumerWarps; }
  static MEGALOOM_DEVICE void sync() { sync_consumers(); }
  static MEGALOOM_DEVICE float sum(float value) {
    return over_warps(lane_sum(value), [](float a, float b) { return a + b; });
  }
  static MEGALOOM_DEVICE float max(float value) {
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2)
      value = functions::maximum(value, as_float(shuffle_xor(as_bits(value), lanes)));
    return over_warps(value, [](float a, float b) { return functions::maximum(a, b); });
  }

 private:
  static MEGALOOM_DEVICE float* of_warp() { return &device::scratch<float>(); }

  template <class Join>
  static MEGALOOM_DEVICE float over_warps(float value, Join join) {
    if (thread() % 32 == 0) of_warp()[thread() / 32] = value;
    sync();
    value = of_warp()[0];
    for (int warp = 1; warp < kConsumerWarps; ++warp) value = join(value, of_warp()[warp]);
    sync();
    return value;
  }

  [[nodiscard]] MEGALOOM_DEVICE float load(int input, int token, int column) const {
    const CustomRead region = Config::read_of(input);
    if (column < 0 || column >= region.width || (region.block > 0 && column / region.block != index()))
      return as_float(0x7FC00000);
    return low_bf16(reinterpret_cast<const unsigned short*>(consumer_.row(1 + input, token))[column]);
  }

  const Consumer& consumer_;
};

template <class Config>
struct Custom {
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    CustomTask<Config> task(consumer);
    Config::call(task);
    if (const int padding = task.end() + thread_index();
        task.end() == Config::kWidth && padding < round_up(Config::kWidth, 8))
      reinterpret_cast<unsigned short*>(consumer.row(0, consumer.token()))[padding] = 0;
  }
};

}  // namespace megaloom::device
