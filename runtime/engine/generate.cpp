#include "runtime/engine/generate.h"

#include <thread>

#include "manifest/error.h"

namespace megaloom::runtime {

int require_token(int token) {
  if (token >= 0) return token;
  throw Error(Failure::kWrongResult, "every logit of a step is NaN; do the weights hold NaNs or infinities?");
}

void generate(Engine& engine, std::vector<Request> requests, const TokenObserver& goes_on, unsigned most_steps) {
  require(!engine.is_busy(), "submitted requests are using the model; poll until they have ended");
  engine.yield_cache();
  try {
    std::map<RequestId, std::size_t> wanted;
    for (Request& request : requests) wanted.emplace(engine.submit(std::move(request)), wanted.size());
    for (; engine.is_busy(); std::this_thread::yield()) {
      for (const Event& event : engine.poll({.most_steps = most_steps, .repeats_exactly = true})) {
        if (!wanted.contains(event.request)) continue;
        require_token(event.token);
        if (goes_on(wanted.at(event.request), event)) continue;
        wanted.erase(event.request);
        engine.cancel(event.request);
      }
    }
    engine.yield_cache();
  } catch (...) {
    engine.abandon();
    throw;
  }
  engine.abandon();  // only for its memory
}

}  // namespace megaloom::runtime
