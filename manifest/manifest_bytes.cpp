#include "manifest/manifest_bytes.h"

#include <cstring>

#include "manifest/error.h"

namespace megaloom {
namespace {

/// Walks a manifest field by field, so that no padding is stored. The structured bindings stop compiling when a record
/// gains a field.
template <class Move>
class Walker {
 public:
  explicit Walker(Move move) : move_(std::move(move)) {}

  void walk(Manifest& manifest) {
    auto& [batch, takes_chunks, devices, persistent, threads, shared_bytes, ring_pages, pages_in_flight, weight_layout,
           weight_bytes, weights, constants, kv_page_tokens, cache_bytes, exchange_bytes, workspace_bytes,
           mailbox_row_bytes, tensors, operators, tasks, links, gates, queue_shards, counters, launches] = manifest;
    all(batch, takes_chunks, devices, persistent, threads, shared_bytes, ring_pages, pages_in_flight, weight_layout,
        weight_bytes, weights, constants, kv_page_tokens, cache_bytes, exchange_bytes, workspace_bytes,
        mailbox_row_bytes, tensors, operators, tasks, links, gates, queue_shards, counters, launches);
  }

 private:
  template <class... Fields>
  void all(Fields&... fields) {
    (walk(fields), ...);
  }

  template <class Plain>
    requires std::has_unique_object_representations_v<Plain> || std::is_same_v<Plain, float>
  void walk(Plain& value) {
    move_(&value, sizeof value);
  }

  template <class List>
    requires requires(List list) { list.resize(0); }
  void walk(List& list) {
    auto size = static_cast<std::uint32_t>(list.size());
    walk(size);
    list.resize(size);
    for (auto& item : list) walk(item);
  }

  void walk(Manifest::Tensor& tensor) {
    auto& [name, space, offset, row_stride] = tensor;
    all(name, space, offset, row_stride);
  }
  void walk(Manifest::Weight& weight) {
    auto& [name, offset, packing, shape, split_axis] = weight;
    auto& [source, destination, type, first_row, rows, columns, is_matrix, row_offset, interleaved, transposed, mean,
           spread, seed, skipped_columns] = packing;
    all(name, offset, rows, columns, is_matrix, row_offset, interleaved, transposed, mean, spread, seed, shape,
        split_axis);
  }
  void walk(Manifest::Constant& constant) {
    auto& [offset, values] = constant;
    all(offset, values);
  }
  void walk(Manifest::Operand& operand) {
    auto& [tensor, offset, rank] = operand;
    all(tensor, offset, rank);
  }
  void walk(Manifest::Operator& op) {
    auto& [name, record, rank, operands] = op;
    auto& [tile, task_tokens, arguments, has_blocks, slots, group_waits, group_notifies, addresses] = record;
    all(name, rank, operands, tile, task_tokens, arguments, has_blocks, slots, group_waits, group_notifies);
  }
  void walk(Manifest::Launch& launch) {
    auto& [entry, blocks, first_task, turns] = launch;
    all(entry, blocks, first_task, turns);
  }
  void walk(abi::Gate& gate) {
    auto& [kind, count, queue, first_task, tasks, most_tasks] = gate;
    all(kind, count, queue, first_task, tasks, most_tasks);
  }

  Move move_;
};

}  // namespace

std::string to_bytes(Manifest manifest) {
  std::string bytes;
  Walker([&](const void* field, std::size_t size) {
    bytes.append(static_cast<const char*>(field), size);
  }).walk(manifest);
  return bytes;
}

Manifest manifest_from(std::string_view bytes) {
  Manifest manifest;
  Walker([&](void* field, std::size_t size) {
    if (size > bytes.size()) throw Error(Failure::kEnvironment, "a kernel's tables are damaged; export it again");
    std::memcpy(field, bytes.data(), size);
    bytes.remove_prefix(size);
  }).walk(manifest);
  return manifest;
}

}  // namespace megaloom
