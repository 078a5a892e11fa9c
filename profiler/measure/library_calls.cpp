#include "profiler/measure/library_calls.h"

namespace megaloom {
namespace {

void add_products(const Plan& plan, const TaskGrid& grid, std::vector<LibraryCall>& calls) {
  for (const Access& access : grid.accesses) {
    const Tensor& weight = plan.graph.tensors[access.tensor];
    if (access.mode != AccessMode::kStream || weight.kind != TensorKind::kWeight) continue;
    const auto padded = [&](int dim) { return static_cast<int>(round_up(weight.shape[dim].size, kFragment)); };
    std::vector loads = {grid.usual_tokens > 0 ? static_cast<int>(grid.usual_tokens) : plan.target.batch};
    if (grid.has_blocks()) loads = plan.loads(grid.grouping);
    const auto* linear = std::get_if<Linear>(&plan.graph.nodes[&grid - plan.grids.data()].op);
    if (linear != nullptr && linear->addends) continue;  // the other splits stand for the whole product
    if (linear != nullptr && linear->picks) {
      loads.assign(linear->picks.width, 1);
      loads.resize(linear->groups);
    }
    const int rows = padded(0) / static_cast<int>(loads.size());
    for (const int tokens : loads) {
      if (tokens > 0) calls.emplace_back(LibraryProduct{rows, padded(1), tokens});
    }
  }
}

void add_exchange(const Plan& plan, const Send& send, std::vector<LibraryCall>& calls) {
  using Kind = Collective::Kind;
  const Tensor& landing = plan.graph[send.output];
  const bool is_summed = landing.shape.size() > 2;  // it keeps the ranks' parts apart
  const auto count = static_cast<std::size_t>(plan.target.batch * send.input.width);
  if (send.scatters) {
    calls.emplace_back(Nccl::Exchange{Kind::kReduceScatter, landing.type, count / send.ranks});
    return;
  }
  // The second step of an all-reduce: NCCL chooses its own steps.
  auto* last = calls.empty() ? nullptr : std::get_if<Nccl::Exchange>(&calls.back());
  if (!is_summed && last != nullptr && last->kind == Kind::kReduceScatter) {
    *last = {Kind::kAllReduce, landing.type, count * send.ranks};
    return;
  }
  calls.emplace_back(Nccl::Exchange{is_summed ? Kind::kAllReduce : Kind::kAllGather, landing.type, count});
}

}  // namespace

std::vector<LibraryCall> library_calls(const Plan& plan) {
  std::vector<LibraryCall> calls;
  for (std::size_t index = 0; index < plan.grids.size(); ++index) {
    add_products(plan, plan.grids[index], calls);
    if (const auto* send = std::get_if<Send>(&plan.graph.nodes[index].op)) add_exchange(plan, *send, calls);
  }
  return calls;
}

}  // namespace megaloom
