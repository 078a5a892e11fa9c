#pragma once

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct WantedRows {
  enum Operands : unsigned char { kOutput, kSettings };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    auto& count = scratch<u32>();
    auto* list = reinterpret_cast<u32*>(consumer.row(kOutput));
    if (thread_index() == 0) count = 0;
    sync_consumers();
    for (int row = thread_index(); row < consumer.tokens(); row += kConsumers) {
      if (!is_unwanted(consumer.launch(), *reinterpret_cast<const Sampling*>(consumer.row(kSettings, row))))
        list[1 + fetch_add(&count, 1)] = row;
    }
    sync_consumers();
    if (thread_index() == 0) list[0] = count;
  }
};

}  // namespace megaloom::device
