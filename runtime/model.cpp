#include "runtime/model.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

/// While it lives, steps leave out the logits of unwanted rows. A caller's own step must get them all.
class SkippingRows {
 public:
  explicit SkippingRows(Team& team) : team_(team) { set(true); }
  SkippingRows(const SkippingRows&) = delete;
  SkippingRows& operator=(const SkippingRows&) = delete;
  ~SkippingRows() { set(false); }

 private:
  void set(bool skips) {
    for (Launcher* rank : team_.ranks()) rank->set_skips_rows(skips);
  }

  Team& team_;
};

/// The largest number from `least` to `most` that fits, or else `least`.
template <class Fits>
std::int64_t largest_that(std::int64_t least, std::int64_t most, Fits fits) {
  const auto larger = std::views::iota(least + 1, std::max(least, most) + 1);
  return least + std::ranges::distance(larger.begin(), std::ranges::partition_point(larger, fits));
}

/// The longest sequence comes first. Recurrent state takes at most half of what that leaves, and pages the rest.
CacheSize shrunk(const Manifest& manifest, const CacheSize& wanted, std::int64_t bytes) {
  const std::int64_t least_window = layout_of(manifest, wanted).window_span * manifest.kv_page_tokens;
  const auto size_of = [&](std::int64_t sequences, std::int64_t tokens) -> CacheSize {
    return {static_cast<int>(sequences), wanted.context, std::max<std::int64_t>(tokens, wanted.context),
            std::max(tokens, least_window)};
  };
  const std::int64_t least = layout_of(manifest, size_of(1, 0)).bytes;
  const std::int64_t sequences = largest_that(
      has_recurrent_state(manifest.pools) ? 1 : wanted.sequences, wanted.sequences,
      [&](std::int64_t count) { return layout_of(manifest, size_of(count, 0)).bytes <= std::midpoint(least, bytes); });
  const std::int64_t pages =
      largest_that(0, sequences * layout_of(manifest, wanted).table_stride, [&](std::int64_t count) {
        return layout_of(manifest, size_of(sequences, count * manifest.kv_page_tokens)).bytes <= bytes;
      });
  return size_of(sequences, pages * manifest.kv_page_tokens);
}

/// Rows that all buckets of a model and its drafter must share, and that no caller lends.
bool is_for_drafting(const Manifest::Tensor& tensor) {
  return tensor.space == Manifest::Space::kExchange &&
         std::ranges::count(std::array{"features", "carried", "hidden", "logits"}, tensor.name) > 0;
}

}  // namespace

std::vector<std::string> Model::row_names(const Package& package) {
  if (!package.is_program()) return {"token_ids", "positions", "sequence_ids", "sampling", "next_tokens", "logits"};
  std::vector<std::string> names(package.ports.size());
  std::ranges::transform(package.ports, names.begin(), &Package::Port::name);
  return names;
}

std::int64_t Model::workspace_bytes(const Package& package) {
  Bindings rows;
  for (const std::string& name : row_names(package)) rows[name] = 0;
  std::int64_t bytes = 0;
  for (const Kernel& kernel : package.buckets) bytes += Launcher::workspace_bytes(kernel.manifest, rows);
  for (const Package& other : package.other_cards) bytes = std::max(bytes, workspace_bytes(other));
  return bytes;
}

Model::Model(std::shared_ptr<const Package> package, std::vector<Memory> ranks) : package_(std::move(package)) {
  open(std::move(ranks));
}

Model::Model(std::shared_ptr<const Package> package, const std::vector<Device*>& ranks, CacheSize size)
    : package_(std::move(package)) {
  size = fitted(size, *ranks.front());
  std::vector<Memory> all;
  for (Device* device : ranks) {
    Memory& memory = all.emplace_back(Memory{device, {}, own_caches_.emplace_back(*device, manifest(), size).view()});
    for (const std::string& name : row_names(*package_))
      memory.rows[name] = own_buffers_.emplace_back(*device, manifest().exchanged(name).bytes).address();
  }
  open(std::move(all));
}

CacheSize Model::fitted(CacheSize size, const Device& device) const {
  const Manifest& largest = manifest();
  Manifest all_pools = {.batch = largest.batch, .pools = largest.pools, .kv_page_tokens = largest.kv_page_tokens};
  std::int64_t fixed = largest.weight_bytes + workspace_bytes(*package_) +
                       history_bytes(std::min(size.sequences, package_->max_sequences));
  for (const std::string& name : row_names(*package_)) fixed += largest.exchanged(name).bytes;
  for (const Package& drafter : package_->drafter) {
    const Manifest& own = drafter.buckets.back().manifest;
    fixed += own.weight_bytes + workspace_bytes(drafter) + own.exchanged("logits").bytes;
    for (const Pool& pool : own.pools) all_pools.pools.emplace_back(pool).window = 0;
  }
  const std::int64_t sharers = largest.shares_gpu() ? std::ssize(largest.devices) : 1;
  const auto needed = [&] { return sharers * (fixed + layout_of(all_pools, size).bytes); };
  const std::int64_t usable = device.free_bytes() / 20 * 19;
  if (needed() > usable && size.tokens == 0 && !package_->is_program())
    size = shrunk(all_pools, size, usable / sharers - fixed);
  if (needed() <= device.free_bytes()) return size;
  throw Error(Failure::kEnvironment,
              concat("this needs ", needed() / 1'000'000, " MB of memory and ", device.name(), " has ",
                     device.free_bytes() / 1'000'000, "; lower the batch, the context or the size of the KV cache"));
}

void Model::open(std::vector<Memory> ranks) {
  std::vector<std::vector<Launcher*>> teams(package_->buckets.size());
  for (Memory& lent : ranks) {
    Rank& rank = ranks_.emplace_back(std::move(lent), manifest());
    auto& [device, rows, cache, workspace] = rank.memory;
    for (const Manifest::Tensor& tensor : manifest().tensors) {
      if (is_for_drafting(tensor) && !rows.contains(tensor.name))
        rows[tensor.name] = allocate_zeros(*device, tensor.bytes);
    }
    for (std::size_t index = 0; index < teams.size(); ++index) {
      const Kernel& kernel = package_->buckets[index];
      Module& module = *rank.modules.emplace_back(device->load(kernel.image));
      teams[index].push_back(&rank.launchers.emplace_back(*device, module, kernel.manifest, rank.weights, cache, rows,
                                                          workspace ? &*workspace : nullptr));
    }
    device->synchronize();
  }
  for (std::vector<Launcher*>& team : teams) buckets_.emplace_back(std::move(team));
  if (!package_->drafter.empty()) open_drafter();
}

/// Its windowed layers keep all positions, since it may lag behind the model's window. It may also skip positions,
/// which must then hold numbers.
void Model::open_drafter() {
  const std::shared_ptr<const Package> own(package_, &package_->drafter.front());
  const abi::PageTable& table = cache().table;
  Memory memory = {&device(),
                   rows(),
                   {.table = table, .window_table = table, .sequences = cache().sequences, .context = cache().context}};
  memory.rows.erase("logits");
  for (const Pool& pool : own->buckets.back().manifest.pools) {
    memory.cache.pools.push_back({allocate_zeros(device(), table.pages * pool.page_bytes(table.page_tokens)),
                                  dense_strides(pool, table.page_tokens)});
  }
  drafter_ = std::make_unique<Model>(own, std::vector{memory});
}

Address Model::allocate_zeros(Device& device, std::int64_t bytes) {
  own_buffers_.emplace_back(device, bytes).fill(0);
  return own_buffers_.back().address();
}

void Model::load(const WeightProvider& provider) {
  has_weights_ = false;
  for (int rank = 0; rank < ranks(); ++rank) device(rank).synchronize();  // another GPU may still be writing the source
  for (int rank = 0; rank < ranks(); ++rank)
    ranks_[rank].weights.load(*ranks_[rank].modules.back(), manifest(), provider, rank);
  has_weights_ = true;
}

void Model::set_wait_limit(double seconds) {
  for (Rank& rank : ranks_) {
    for (Launcher& launcher : rank.launchers) launcher.set_wait_limit(seconds);
  }
  if (drafter_) drafter_->set_wait_limit(seconds);
}

void Model::require_language_model() const {
  require(!package_->is_program(), "a program takes no tokens: call run");
  require(has_weights_, "load the weights first");
}

void Model::require_serving() const {
  require_language_model();
  require(!drafter_ || drafter_->has_weights_, "load the drafter's weights first");
}

void Model::run(int tokens, int sequence_tokens) {
  require(package_->is_program(), "a language model is no program: call step");
  require(has_weights_ || manifest().weight_bytes == 0, "load the weights first");
  const auto fits = std::ranges::find_if(buckets_, [=](const Team& team) { return tokens <= team.manifest().batch; });
  require(fits != buckets_.end(), tokens, " tokens are too many: these kernels were exported for up to ",
          manifest().batch);
  fits->enqueue_directly(tokens, sequence_tokens);
}

Team& Model::bucket_for(int tokens, int sequences) {
  require_language_model();
  require(sequences >= 1 && sequences <= tokens, "a step needs a sequence, and a token for each; it has ", sequences,
          " and ", tokens);
  require(sequences <= package_->max_sequences, "a batch of ", sequences,
          " is too large: these kernels were exported for up to ", package_->max_sequences);
  const auto fits = std::ranges::find_if(buckets_, [=](const Team& team) {
    return tokens <= team.manifest().batch && (tokens == sequences || team.manifest().takes_chunks);
  });
  require(fits != buckets_.end(), "no kernel takes a step of ", tokens, " tokens from ", sequences,
          " sequences; export with a larger --chunk");
  return *fits;
}

int Model::prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling) {
  require_language_model();
  require(sequence >= 0 && sequence < cache().sequences, "sequence ", sequence, " is not a row of the page table");
  require(first_position >= 0 && first_position + std::ssize(prompt) <= cache().context, "the prompt ends at position ",
          first_position + std::ssize(prompt), ", and the model and the page table allow ", cache().context);
  for (const int token : prompt)
    require(token >= 0 && token < manifest().vocabulary, "token id ", token, " is outside the vocabulary");
  const auto write = [this](const char* name, const auto& values) {
    for (int rank = 0; rank < ranks(); ++rank)
      device(rank).upload(rows(rank).at(name), std::as_bytes(std::span(values)));
  };
  std::size_t count = 0;
  for (; !prompt.empty(); prompt = prompt.subspan(count)) {
    count = std::min<std::size_t>(manifest().takes_chunks ? manifest().batch : 1, prompt.size());
    std::vector<int> positions(count);
    std::iota(positions.begin(), positions.end(), first_position);
    first_position += static_cast<int>(count);
    std::vector<abi::Sampling> settings(count, sampling);
    for (std::size_t row = 0; row < count; ++row) {
      settings[row].position = positions[row];
      settings[row].follower = row + 1 < prompt.size() ? abi::Sampling::kUnwanted : -1;
    }
    write("token_ids", prompt.first(count));
    write("positions", positions);
    write("sequence_ids", std::vector(count, sequence));
    write("sampling", settings);
    Team& bucket = bucket_for(static_cast<int>(count), 1);
    const SkippingRows skipping(bucket);
    bucket.enqueue_directly(static_cast<int>(count));
  }
  return static_cast<int>(count) - 1;
}

void Model::finish() {
  std::exception_ptr worst;
  for (Team& bucket : buckets_) {
    try {
      bucket.finish();  // which also makes one that hung usable again
    } catch (const Error& error) {
      if (!worst || error.failure() != Failure::kInput) worst = std::current_exception();
    }
  }
  if (worst) std::rethrow_exception(worst);
}

}  // namespace megaloom::runtime
