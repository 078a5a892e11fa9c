#include "manifest/package.h"

#include <cstring>
#include <utility>

#include "manifest/hash.h"

namespace megaloom {
namespace {

/// Walks a package field by field, so that no padding is stored. The structured bindings stop compiling when a record
/// gains a field.
template <class Move>
class Walker {
 public:
  explicit Walker(Move move) : move_(std::move(move)) {}

  void walk(Package& package) {
    auto& [buckets, checkpoint, ports, max_context, max_sequences, stop_tokens, repetition_penalty, refusal, drafting,
           drafter, other_cards] = package;
    all(buckets, checkpoint, ports, max_context, max_sequences, stop_tokens, repetition_penalty, refusal, drafting,
        drafter, other_cards);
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

  void walk(Package::Port& port) {
    auto& [name, is_output, type, width, stride, limit, is_split] = port;
    all(name, is_output, type, width, stride, limit, is_split);
  }
  void walk(Package::Drafting& drafting) {
    auto& [drafter, most_drafts, cost, token_map] = drafting;
    all(drafter, most_drafts, cost, token_map);
  }

  void walk(CheckpointRules& rules) {
    auto& [aliases, fused_experts, ties, ignored, left_out, borrowed, allows_unused, config, quantization, rounds] =
        rules;
    auto& [formats, gptq_version, has_zero_points] = quantization;
    all(aliases, fused_experts, ties, ignored, left_out, borrowed, allows_unused, config, formats, gptq_version,
        has_zero_points, rounds);
  }
  template <class Pair>
    requires std::same_as<Pair, CheckpointRules::Alias> || std::same_as<Pair, CheckpointRules::Tie> ||
             std::same_as<Pair, Manifest::Constant> || std::same_as<Pair, Kernel>
  void walk(Pair& pair) {
    auto& [first, second] = pair;
    all(first, second);
  }
  void walk(CheckpointRules::FusedExperts& experts) {
    auto& [stored, parts, takes_turns] = experts;
    all(stored, parts, takes_turns);
  }
  void walk(CheckpointRules::Expectation& expectation) {
    auto& [any_of] = expectation;
    all(any_of);
  }
  void walk(CheckpointRules::Setting& setting) {
    auto& [keys, value, if_absent, if_null, overridden_by, or_more] = setting;
    all(keys, value, if_absent, if_null, overridden_by, or_more);
  }
  void walk(Manifest& manifest) {
    auto& [chip, variant, batch, takes_chunks, devices, persistent, threads, shared_bytes, ring_pages, pages_in_flight,
           operands, weight_layout, weight_bytes, weights, constants, vocabulary, window, pools, kv_page_tokens,
           workspace_bytes, mailbox_row_bytes, mailbox_swept_bytes, tensors, operators, tasks, links, gates,
           queue_shards, counters, launches] = manifest;
    all(chip, variant, batch, takes_chunks, devices, persistent, threads, shared_bytes, ring_pages, pages_in_flight,
        operands, weight_layout, weight_bytes, weights, constants, vocabulary, window, pools, kv_page_tokens,
        workspace_bytes, mailbox_row_bytes, mailbox_swept_bytes, tensors, operators, tasks, links, gates, queue_shards,
        counters, launches);
  }
  void walk(Manifest::Tensor& tensor) {
    auto& [name, space, offset, row_stride, bytes] = tensor;
    all(name, space, offset, row_stride, bytes);
  }
  void walk(Manifest::Weight& weight) {
    auto& [name, shape, offset, place, noise, transposed, is_optional, split_axis] = weight;
    auto& [seed, mean, spread, is_gaussian] = noise;
    all(name, shape, offset, place, seed, mean, spread, is_gaussian, transposed, is_optional, split_axis);
  }
  void walk(Manifest::Operand& operand) {
    auto& [tensor, offset, rank, mapped_columns, box_rows] = operand;
    all(tensor, offset, rank, mapped_columns, box_rows);
  }
  void walk(Manifest::Operator& op) {
    auto& [name, record, rank, operands, strided] = op;
    auto& [tile, task_tokens, arguments, has_blocks, slots, group_waits, group_notifies] = record;
    all(name, rank, operands, strided, tile, task_tokens, arguments, has_blocks, slots, group_waits, group_notifies);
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

std::string checksum_of(std::string_view bytes) { return std::to_string(stable_hash(bytes)); }

}  // namespace

std::vector<Kernel*> Package::kernels() {
  std::vector<Kernel*> all;
  all.reserve(buckets.size());
  for (Kernel& kernel : buckets) all.push_back(&kernel);
  for (std::vector<Package>* others : {&drafter, &other_cards}) {
    for (Package& other : *others) std::ranges::copy(other.kernels(), std::back_inserter(all));
  }
  return all;
}

std::shared_ptr<const Package> package_for(const std::shared_ptr<const Package>& package, const Chip& chip,
                                           const std::string& device) {
  const Package* best = nullptr;
  std::string cards;
  const auto consider = [&](const Package& one) {
    const auto& [workers, arch] = one.chip();
    cards += concat(cards.empty() ? "" : " or ", arch.name(), " with ", workers, " SMs");
    if (chip.arch.loads(arch) && workers <= chip.workers && (best == nullptr || workers > best->chip().workers))
      best = &one;
  };
  consider(*package);
  std::ranges::for_each(package->other_cards, consider);
  if (best != nullptr) return {package, best};
  throw Error(Failure::kEnvironment, concat("these kernels need ", cards, ", and ", device, " is ", chip.arch.name(),
                                            " with ", chip.workers, "; export them for this card"));
}

// The first line has the version, and the second the checksum of the rest. An image's checksum stands in its place.

std::string to_bytes(Package package) {
  for (Kernel* kernel : package.kernels()) kernel->image = checksum_of(kernel->image);
  std::string bytes;
  Walker([&](const void* field, std::size_t size) {
    bytes.append(static_cast<const char*>(field), size);
  }).walk(package);
  return concat("Megaloom package ", Package::kVersion, "\n", checksum_of(bytes), "\n", bytes);
}

Package package_from(std::string_view bytes, const std::function<std::string(const Manifest& bucket)>& image_of) {
  const auto next_line = [&bytes] {
    const std::string_view line = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    return line;
  };
  require(next_line() == concat("Megaloom package ", Package::kVersion), kPackageFile,
          " is from another version of Megaloom; export it again, or build the bundle's own library");
  const std::string_view checksum = next_line();
  require(checksum == checksum_of(bytes), kPackageFile, " is damaged; export it again");
  Package package;
  Walker([&](void* field, std::size_t size) {
    require(size <= bytes.size(), kPackageFile, " is cut off; export it again");
    std::memcpy(field, bytes.data(), size);
    bytes.remove_prefix(size);
  }).walk(package);
  for (Kernel* kernel : package.kernels()) {
    auto& [manifest, image] = *kernel;
    const std::string wanted = std::exchange(image, image_of(manifest));
    require(checksum_of(image) == wanted, stem_of(manifest),
            ".cubin is damaged, or is of another export; export it again");
  }
  return package;
}

}  // namespace megaloom
