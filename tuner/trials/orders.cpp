#include "tuner/trials/orders.h"

#include <nlohmann/json.hpp>

#include "workloads/routing_file.h"
#include "workloads/shapes.h"

namespace megaloom {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Arch, capability, shared_bytes, has_bulk_copy, overlaps_launches, trades_registers,
                                   has_wgmma, stand_in)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Chip, workers, arch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Link, bytes_per_ns, latency)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BackendChoice, target, recording, link, like, is_fallback)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precision, quantize, kv_cache)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DraftRequest, name, tokens, quantize)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, workload, layers, precision, chip, batch, context, routing, resident, incumbent,
                                   draft, duty, sequences)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, kind, backend, job, candidates, hopeless)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, source, device, toolchain, timer, method, workers, arch, gpus, free_bytes,
                                   bytes_per_us, host)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, verdict, detail, samples_us)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, order, machine, timings, incumbent, incumbent_us, libraries, trace, error,
                                   failure, prepared_seconds, run_seconds)

namespace {

// MessagePack, unlike JSON, takes any bytes as a string: traces, and paths that are not UTF-8.
std::string to_bytes(const nlohmann::json& value) {
  std::string bytes;
  nlohmann::json::to_msgpack(value, bytes);
  return bytes;
}

template <class Message>
Message from_bytes(const std::string& bytes) {
  try {
    return nlohmann::json::from_msgpack(bytes).get<Message>();
  } catch (const nlohmann::json::exception& error) {
    throw Bug("a trial process's message is damaged: {}", error.what());
  }
}

}  // namespace

Workload Job::open_workload() const {
  const Workload whole = open_first_layers(workload, 0, precision);
  Workload model = with_draft(layers == 0 ? whole : whole.cut(layers), draft);
  if (duty == Target::Duty::kDrafts) return *drafter_of(model);
  return model;
}

Target Job::target_in(const Workload& opened) const {
  return {.workers = chip.workers,
          .arch = chip.arch,
          .batch = batch,
          .context = context,
          .sequences = sequences,
          .routing = routing_from_text(routing, opened.graph.routers),
          .duty = duty};
}

std::string encode(const std::vector<Order>& orders) { return to_bytes(orders); }
std::string encode(const Answer& answer) { return to_bytes(answer); }
std::vector<Order> decode_orders(const std::string& bytes) { return from_bytes<std::vector<Order>>(bytes); }
Answer decode_answer(const std::string& bytes) { return from_bytes<Answer>(bytes); }

}  // namespace megaloom
