#pragma once

// One task cuts a step into runs: consecutive tokens of one sequence, few enough to attend together. They are listed
// longest context first, so that dealing them out in turn balances the workers.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

struct alignas(16) TokenRun {
  short first_token;
  short tokens;  ///< 0 after the last run
  int sequence;
  int first_position;
  int old_keys;  ///< of the sequence, from earlier steps
};

template <class Config>
struct TokenRuns {
  enum Operands : unsigned char { kOutput, kSequences, kPositions };

  struct Scratch {
    int sequences[Config::kMostTokens];
    int contexts[Config::kMostTokens];  ///< of the run that starts at each token, or 0
    short lengths[Config::kMostTokens];
    short earlier[Config::kMostTokens];  ///< tokens of the same sequence
  };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    auto& memory = scratch<Scratch>();
    const int tokens = consumer.tokens();
    for (int token = thread_index(); token < tokens; token += kConsumers) {
      memory.sequences[token] = consumer.index(kSequences, token);
    }
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) {
      int before = 0;
      int after = 0;
      for (int other = 0; other < tokens; ++other) {
        if (memory.sequences[other] == memory.sequences[token]) ++(other < token ? before : after);
      }
      const int length = before % Config::kRunTokens == 0 ? least(after, Config::kRunTokens) : 0;
      memory.lengths[token] = static_cast<short>(length);
      memory.earlier[token] = static_cast<short>(before);
      memory.contexts[token] = length == 0 ? 0 : consumer.index(kPositions, token) + length;
    }
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) {
      const int context = memory.contexts[token];
      int rank = 0;
      for (int other = 0; other < tokens; ++other) {
        if (memory.contexts[other] > context || (memory.contexts[other] == context && other < token)) ++rank;
      }
      const short length = memory.lengths[token];
      *reinterpret_cast<TokenRun*>(consumer.row(kOutput, rank)) = {static_cast<short>(token), length,
                                                                   memory.sequences[token], context - length,
                                                                   context - length - memory.earlier[token]};
    }
  }
};

}  // namespace megaloom::device
