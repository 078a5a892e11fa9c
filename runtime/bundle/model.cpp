#include "runtime/bundle/model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <thread>

#include "runtime/bundle/require.h"
#include "runtime/launcher/manifest_bytes.h"
#include "runtime/launcher/server.h"

namespace megaloom::bundle {
namespace {

using launcher::Address;

static_assert(sizeof(bundle_sampling) == sizeof(abi::Sampling) &&
              offsetof(bundle_sampling, seed) == offsetof(abi::Sampling, seed) &&
              offsetof(bundle_sampling, counter) == offsetof(abi::Sampling, position));

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

std::vector<launcher::Manifest> manifests_of(const Description& description) {
  std::vector<launcher::Manifest> manifests;
  manifests.reserve(description.buckets.size());
  for (const Description::Bucket& bucket : description.buckets)
    manifests.push_back(launcher::manifest_from(bucket.tables));
  return manifests;
}

/// Lets the system take back the memory under a part of a mapped file.
void forget(std::span<const std::byte> bytes) {
  const std::size_t into_page = address_of(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace

void GuestDevice::open_workspace(Address start, std::int64_t bytes) {
  start_ = next_ = start;
  end_ = start + bytes;
  is_open_ = true;
}

Address GuestDevice::allocate(std::size_t bytes) {
  if (!is_open_) return CudaDevice::allocate(bytes);
  const Address address = next_;
  next_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (next_ > end_) throw std::logic_error("the kernels need more workspace than they asked for");
  return address;
}

void GuestDevice::release(Address address) noexcept {
  if (address < start_ || address >= end_) CudaDevice::release(address);
}

abi::Sampling to_abi(const bundle_sampling& sampling) {
  require(sampling.temperature >= 0 && std::isfinite(sampling.temperature) && sampling.top_k >= 0 &&
              sampling.top_p >= 0 && sampling.top_p <= 1,
          "sampling needs a temperature and a top_k of 0 or more, and a top_p from 0 to 1");
  return {sampling.temperature, sampling.top_k, sampling.top_p == 0 ? 1 : sampling.top_p, sampling.counter,
          sampling.seed};
}

launcher::Bindings Model::rows_in(const bundle_buffers& buffers) {
  return {{"token_ids", address_of(buffers.token_ids)},       {"positions", address_of(buffers.positions)},
          {"sequence_ids", address_of(buffers.sequence_ids)}, {"sampling", address_of(buffers.sampling)},
          {"next_tokens", address_of(buffers.next_tokens)},   {"logits", address_of(buffers.logits)}};
}

launcher::Bindings Model::rows_in(const Description& description, void* const* ports) {
  launcher::Bindings rows;
  for (const bundle_port& port : description.ports) rows[port.name] = ports == nullptr ? 0 : address_of(*ports++);
  return rows;
}

bundle_info Model::info(const Description& description) {
  const std::vector<launcher::Manifest> manifests = manifests_of(description);
  const launcher::Manifest& largest = manifests.back();
  const launcher::Bindings rows = description.ports.empty() ? rows_in({}) : rows_in(description, nullptr);
  std::int64_t workspace = 0;
  for (const launcher::Manifest& manifest : manifests)
    workspace += launcher::Launcher::device_bytes(manifest, rows, GuestDevice::kAlignment);
  if (!description.ports.empty()) {
    return {.max_tokens = largest.batch,
            .weight_bytes = largest.weight_bytes,
            .workspace_bytes = workspace,
            .ports = static_cast<int>(description.ports.size())};
  }
  const auto logits = std::ranges::find(largest.tensors, "logits", &launcher::Manifest::Tensor::name);
  return {static_cast<int>(description.caches.size() / 2),
          description.kv_heads,
          description.head_dim,
          description.vocabulary,
          static_cast<int>(logits->row_stride / 4),
          largest.kv_page_tokens,
          largest.batch,
          description.max_sequences,
          description.max_context,
          largest.weight_bytes,
          workspace};
}

void Model::check(const launcher::Bindings& rows, const bundle_buffers& buffers, const bundle_info& info) {
  const auto require_pointer = [](const std::string& name, Address address, std::int64_t alignment = 32) {
    require(address != 0, name, " is null");
    require(address % alignment == 0, name, " is not aligned to ", alignment, " bytes");
  };
  for (const auto& [name, address] : rows) require_pointer(name, address);
  require_pointer("workspace", address_of(buffers.workspace), GuestDevice::kAlignment);
  require(buffers.workspace_bytes >= info.workspace_bytes, "the workspace has ", buffers.workspace_bytes,
          " bytes and needs ", info.workspace_bytes);
  if (info.ports > 0) return;
  require_pointer("page_table", address_of(buffers.page_table));
  require(buffers.keys != nullptr && buffers.values != nullptr, "keys or values is null");
  for (int layer = 0; layer < info.layers; ++layer) {
    require_pointer("keys[" + std::to_string(layer) + "]", address_of(buffers.keys[layer]));
    require_pointer("values[" + std::to_string(layer) + "]", address_of(buffers.values[layer]));
  }
  require(buffers.pages > 0 && buffers.page_table_rows > 0 && buffers.page_table_stride > 0,
          "pages, page_table_rows and page_table_stride must be above 0");
}

Model::Model(GuestDevice& device, Description description, const bundle_info& info, const launcher::Bindings& rows,
             const bundle_buffers& buffers)
    : device_(device),
      description_(std::move(description)),
      buffers_(buffers),
      manifests_(manifests_of(description_)),
      cache_{.pages = buffers.pages,
             .page_tokens = info.page_tokens,
             .table = buffers.page_table,
             .table_stride = buffers.page_table_stride,
             .sequences = std::min(buffers.page_table_rows, info.max_sequences),
             .context = static_cast<int>(
                 std::min<std::int64_t>(std::int64_t{buffers.page_table_stride} * info.page_tokens, info.max_context))},
      weights_(device, manifests_.front()) {
  for (std::size_t index = 0; index < description_.caches.size(); ++index) {
    cache_.pools[description_.caches[index]] = address_of((index % 2 == 0 ? buffers.keys : buffers.values)[index / 2]);
  }
  device.open_workspace(address_of(buffers.workspace), info.workspace_bytes);
  for (std::size_t index = 0; index < manifests_.size(); ++index) {
    modules_.push_back(device.load(description_.buckets[index].cubin));
    launchers_.push_back(
        std::make_unique<launcher::Launcher>(device, *modules_.back(), manifests_[index], weights_, cache_, rows));
  }
  device.close_workspace();
  device.synchronize();
}

void Model::load(TensorSet tensors) {
  tensors.check(manifests_.front(), description_.takes_part);
  load_from({[&tensors](const std::string& name) { return tensors.find(name); }, forget});
}

void Model::load_random() {
  load_from({[](const std::string& /*name*/) { return launcher::SourceTensor(); }});
}

void Model::load_from(const launcher::WeightProvider& provider) {
  has_weights_ = false;
  weights_.load(*modules_.front(), manifests_.front(), provider);
  has_weights_ = true;
}

void Model::require_ready(bool as_program) const {
  require(as_program != description_.ports.empty(),
          as_program ? "a language model takes bundle_step" : "a program takes bundle_run");
  require(has_weights_ || (as_program && manifests_.front().weight_bytes == 0), "load the weights first");
}

void Model::run(int tokens, int sequence_tokens) {
  require_ready(true);
  const auto fits = std::ranges::lower_bound(manifests_, tokens, {}, &launcher::Manifest::batch);
  require(fits != manifests_.end(), tokens, " tokens are too many: these kernels were exported for up to ",
          manifests_.back().batch);
  launchers_[fits - manifests_.begin()]->enqueue_directly(tokens, sequence_tokens);
}

launcher::Launcher& Model::bucket_for(int tokens, int sequences) {
  require_ready(false);
  require(sequences >= 1 && sequences <= tokens, "a step needs a sequence, and a token for each; it has ", sequences,
          " and ", tokens);
  require(sequences <= description_.max_sequences, "a batch of ", sequences,
          " is too large: these kernels were exported for up to ", description_.max_sequences);
  const auto fits = std::ranges::find_if(manifests_, [&](const launcher::Manifest& manifest) {
    return tokens <= manifest.batch && (tokens == sequences || manifest.takes_chunks);
  });
  require(fits != manifests_.end(), "no kernel takes a step of ", tokens, " tokens from ", sequences,
          " sequences; export with a larger --chunk");
  return *launchers_[fits - manifests_.begin()];
}

int Model::prefill(std::span<const int> prompt, int sequence, int first_position, const abi::Sampling& sampling) {
  require_ready(false);
  require(sequence >= 0 && sequence < buffers_.page_table_rows, "sequence ", sequence,
          " is not a row of the page table");
  require(first_position >= 0 && first_position + std::ssize(prompt) <= cache_.context, "the prompt ends at position ",
          first_position + std::ssize(prompt), ", and the model and the page table allow ", cache_.context);
  for (const int token : prompt)
    require(token >= 0 && token < description_.vocabulary, "token id ", token, " is outside the vocabulary");
  const auto write = [this](const void* rows, const auto& values) {
    device_.upload(address_of(rows), std::as_bytes(std::span(values)));
  };
  const int chunk = manifests_.back().takes_chunks ? manifests_.back().batch : 1;
  int tokens = 0;
  for (; !prompt.empty(); prompt = prompt.subspan(tokens), first_position += tokens) {
    tokens = std::min(chunk, static_cast<int>(prompt.size()));
    std::vector<int> positions(tokens);
    std::iota(positions.begin(), positions.end(), first_position);
    std::vector settings(tokens, sampling);
    settings.back().position = positions.back();
    write(buffers_.token_ids, prompt.first(tokens));
    write(buffers_.positions, positions);
    write(buffers_.sequence_ids, std::vector(tokens, sequence));
    write(buffers_.sampling, settings);
    step(tokens, 1);
  }
  return tokens - 1;
}

void Model::generate(std::span<bundle_request> requests, const std::function<bool(int request, int token)>& goes_on) {
  require_ready(false);
  std::vector<launcher::Server::Request> submitted;
  std::int64_t longest = 1;
  for (bundle_request& request : requests) {
    const std::string name = "request " + std::to_string(submitted.size());
    require(request.prompt != nullptr && request.new_tokens != nullptr && request.prompt_length > 0, name,
            " needs a prompt, and room for its new tokens");
    submitted.push_back({name,
                         {request.prompt, request.prompt + request.prompt_length},
                         request.max_new_tokens,
                         to_abi(request.sampling),
                         request.ignores_eos != 0});
    longest = std::max(longest, std::int64_t{request.prompt_length} + request.max_new_tokens);
    request.new_token_count = 0;
  }
  launcher::CacheView cache = cache_;
  cache.context = static_cast<int>(std::min<std::int64_t>(cache.context, longest));  // which sizes the pinned prompts
  std::vector<launcher::Launcher*> buckets(launchers_.size());
  std::ranges::transform(launchers_, buckets.begin(), [](const auto& one) { return one.get(); });
  launcher::Server server(device_, cache, buckets, description_.vocabulary, description_.stop_tokens);
  for (launcher::Server::Request& request : submitted) server.submit(std::move(request));

  std::vector<bool> has_ended(requests.size());
  const auto deliver = [&](const launcher::Server::Output& output) {
    if (output.finish == abi::kNoLogits)
      throw std::runtime_error("every logit of a step is NaN; do the weights hold NaNs or infinities?");
    if (output.token < 0 || has_ended[output.request]) return;
    bundle_request& request = requests[output.request];
    request.new_tokens[request.new_token_count++] = output.token;
    if (goes_on(static_cast<int>(output.request), output.token)) return;
    has_ended[output.request] = true;
    server.cancel(output.request);
  };
  while (server.busy()) {
    server.poll(deliver);
    std::this_thread::yield();
  }
}

void Model::finish() {
  std::exception_ptr first;
  for (const auto& bucket : launchers_) {
    try {
      bucket->finish();  // which also makes one that hung usable again
    } catch (const launcher::Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

}  // namespace megaloom::bundle
