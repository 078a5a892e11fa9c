#include "runtime/bundle/model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "manifest/error.h"
#include "manifest/manifest_bytes.h"

namespace megaloom::bundle {
namespace {

static_assert(sizeof(bundle_sampling) == sizeof(abi::Sampling) &&
              offsetof(bundle_sampling, seed) == offsetof(abi::Sampling, seed) &&
              offsetof(bundle_sampling, counter) == offsetof(abi::Sampling, position));

std::vector<Manifest> manifests_of(const Description& description) {
  std::vector<Manifest> manifests;
  manifests.reserve(description.buckets.size());
  for (const Description::Bucket& bucket : description.buckets) manifests.push_back(manifest_from(bucket.tables));
  return manifests;
}

/// Lets the system take back the memory under a part of a mapped file.
void forget(std::span<const std::byte> bytes) {
  const std::size_t into_page = address_of(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

template <class Value>
void write_rows(runtime::Device& device, const Value* place, std::span<const Model::Row> rows,
                Value Model::Row::* field) {
  std::vector<Value> values(rows.size());
  std::ranges::transform(rows, values.begin(), field);
  device.upload(address_of(place), std::as_bytes(std::span(values)));
}

}  // namespace

abi::Sampling to_abi(const bundle_sampling& sampling) {
  require(sampling.temperature >= 0 && std::isfinite(sampling.temperature) && sampling.top_k >= 0 &&
              sampling.top_p >= 0 && sampling.top_p <= 1,
          "sampling needs a temperature and a top_k of 0 or more, and a top_p from 0 to 1");
  return {sampling.temperature, sampling.top_k, sampling.top_p == 0 ? 1 : sampling.top_p, sampling.counter,
          sampling.seed};
}

bundle_info Model::info(const Description& description) {
  const std::vector<Manifest> manifests = manifests_of(description);
  const Manifest& largest = manifests.back();
  const int ranks = static_cast<int>(largest.devices.size());
  bundle_info info = {.ranks = ranks,
                      .gpus = largest.shares_gpu() ? 1 : ranks,
                      .max_tokens = largest.batch,
                      .weight_bytes = largest.weight_bytes,
                      .ports = static_cast<int>(description.ports.size())};
  for (const Manifest& manifest : manifests)
    info.workspace_bytes +=
        runtime::Launcher::device_bytes(manifest, rows_in(description, {}), GuestDevice::kAlignment);
  if (info.ports > 0) return info;
  info.layers = static_cast<int>(description.caches.size() / 2);
  info.kv_heads = description.kv_heads / ranks;
  info.head_dim = description.head_dim;
  info.vocabulary = description.vocabulary;
  info.logits_stride =
      static_cast<int>(std::ranges::find(largest.tensors, "logits", &Manifest::Tensor::name)->row_stride / 4);
  info.page_tokens = largest.kv_page_tokens;
  info.max_sequences = description.max_sequences;
  info.max_context = description.max_context;
  return info;
}

Model::Model(GuestDevices& devices, Description description, const bundle_info& info,
             std::span<const bundle_buffers> buffers)
    : description_(std::move(description)), manifests_(manifests_of(description_)) {
  std::vector<std::vector<runtime::Launcher*>> teams(manifests_.size());
  for (const bundle_buffers& own : buffers) {
    Rank& rank =
        ranks_.emplace_back(devices[ranks_.size()], own, cache_in(description_, info, own), manifests_.front());
    rank.device.open_workspace(address_of(own.workspace), info.workspace_bytes);
    for (std::size_t index = 0; index < manifests_.size(); ++index) {
      rank.modules.push_back(rank.device.load(description_.buckets[index].cubin));
      teams[index].push_back(&rank.launchers.emplace_back(rank.device, *rank.modules.back(), manifests_[index],
                                                          rank.weights, rank.cache, rows_in(description_, own)));
    }
    rank.device.close_workspace();
    rank.device.synchronize();
  }
  for (std::vector<runtime::Launcher*>& team : teams) buckets_.emplace_back(std::move(team));
}

void Model::load(TensorSet tensors) {
  tensors.check(manifests_.front(), description_.takes_part);
  load_from({[&tensors](const std::string& name) { return tensors.find(name); }, forget});
}

void Model::load_random() {
  load_from({[](const std::string& /*name*/) { return runtime::SourceTensor(); }});
}

void Model::load_from(const runtime::WeightProvider& provider) {
  has_weights_ = false;
  for (const Rank& rank : ranks_) rank.device.synchronize();  // another GPU may still be writing the source
  for (int rank = 0; rank < std::ssize(ranks_); ++rank)
    ranks_[rank].weights.load(*ranks_[rank].modules.front(), manifests_.front(), provider, rank);
  has_weights_ = true;
}

void Model::require_ready(bool as_program) const {
  require(as_program != description_.ports.empty(),
          as_program ? "a language model takes bundle_step" : "a program takes bundle_run");
  require(has_weights_ || (as_program && manifests_.front().weight_bytes == 0), "load the weights first");
}

void Model::run(int tokens, int sequence_tokens) {
  require_ready(true);
  const auto fits = std::ranges::lower_bound(manifests_, tokens, {}, &Manifest::batch);
  require(fits != manifests_.end(), tokens, " tokens are too many: these kernels were exported for up to ",
          manifests_.back().batch);
  buckets_[fits - manifests_.begin()].enqueue_directly(tokens, sequence_tokens);
}

runtime::Team& Model::bucket_for(int tokens, int sequences) {
  require_ready(false);
  require(sequences >= 1 && sequences <= tokens, "a step needs a sequence, and a token for each; it has ", sequences,
          " and ", tokens);
  require(sequences <= description_.max_sequences, "a batch of ", sequences,
          " is too large: these kernels were exported for up to ", description_.max_sequences);
  const auto fits = std::ranges::find_if(manifests_, [&](const Manifest& manifest) {
    return tokens <= manifest.batch && (tokens == sequences || manifest.takes_chunks);
  });
  require(fits != manifests_.end(), "no kernel takes a step of ", tokens, " tokens from ", sequences,
          " sequences; export with a larger --chunk");
  return buckets_[fits - manifests_.begin()];
}

void Model::step(std::span<const Row> rows, int sequences) {
  runtime::Team& bucket = bucket_for(static_cast<int>(rows.size()), sequences);
  for (const Rank& rank : ranks_) {
    write_rows(rank.device, rank.buffers.token_ids, rows, &Row::token);
    write_rows(rank.device, rank.buffers.positions, rows, &Row::position);
    write_rows(rank.device, rank.buffers.sequence_ids, rows, &Row::sequence);
    write_rows(rank.device, reinterpret_cast<abi::Sampling*>(rank.buffers.sampling), rows, &Row::sampling);
  }
  bucket.enqueue_directly(static_cast<int>(rows.size()));
}

int Model::prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling) {
  require_ready(false);
  require(sequence >= 0 && sequence < ranks_.front().buffers.page_table_rows, "sequence ", sequence,
          " is not a row of the page table");
  require(first_position >= 0 && first_position + std::ssize(prompt) <= cache().context, "the prompt ends at position ",
          first_position + std::ssize(prompt), ", and the model and the page table allow ", cache().context);
  for (const int token : prompt)
    require(token >= 0 && token < description_.vocabulary, "token id ", token, " is outside the vocabulary");
  const std::size_t chunk = manifests_.back().takes_chunks ? manifests_.back().batch : 1;
  std::vector<Row> rows;
  for (; !prompt.empty(); prompt = prompt.subspan(rows.size())) {
    rows.clear();
    for (const int token : prompt.first(std::min(chunk, prompt.size())))
      rows.push_back({token, first_position++, sequence, sampling});
    rows.back().sampling.position = rows.back().position;
    step(rows, 1);
  }
  return static_cast<int>(rows.size()) - 1;
}

void Model::set_pages(int sequence, const std::vector<int>& pages) {
  for (const Rank& rank : ranks_) {
    rank.device.upload(address_of(rank.cache.table + std::int64_t{sequence} * rank.cache.table_stride),
                       std::as_bytes(std::span(pages)));
  }
}

std::vector<int> Model::next_tokens(int rows) {
  std::vector<int> tokens(rows);
  device().download(address_of(ranks_.front().buffers.next_tokens), std::as_writable_bytes(std::span(tokens)));
  return tokens;
}

void Model::finish() {
  std::exception_ptr first;
  for (runtime::Team& bucket : buckets_) {
    try {
      bucket.finish();  // which also makes one that hung usable again
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace megaloom::bundle
