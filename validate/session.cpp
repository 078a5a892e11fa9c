#include "validate/session.h"

#include <bit>
#include <set>

#include "core/ir/pools.h"
#include "core/support/error.h"
#include "core/support/text.h"
#include "validate/nvtx_range.h"

namespace megaloom {
namespace {

template <class Value>
std::vector<Value> download(runtime::Device& device, runtime::Address address, int64_t count) {
  std::vector<Value> values(count);
  device.download(address, std::as_writable_bytes(std::span(values)));
  return values;
}

std::vector<float> download_numbers(runtime::Device& device, runtime::Address address, int64_t count, int value_bytes) {
  if (value_bytes == 4) return download<float>(device, address, count);
  std::vector<float> numbers(count);
  if (value_bytes == 1) {
    std::ranges::transform(download<std::uint8_t>(device, address, count), numbers.begin(), abi::E4M3::value);
  } else {
    std::ranges::transform(download<std::uint16_t>(device, address, count), numbers.begin(), from_bf16);
  }
  return numbers;
}

}  // namespace

Residence::Residence(runtime::Device& first_device, const Kernel& kernel, const WeightSource& source,
                     runtime::CacheSize size)
    : pools_(kernel.manifest.pools) {
  if (has_recurrent_state(pools_)) {
    size.state_copies = 2;
    for (abi::u32 first = 0; std::ssize(state_copies_) < size.sequences; first += 2)
      state_copies_.push_back({first + 1, first});
  }
  // Every peer is found before any weight is loaded.
  for (const int ordinal : kernel.manifest.devices) ranks_.emplace_back(first_device.peer(ordinal), kernel, size);
  const auto fill_table = [&](int rank, const abi::PageTable& table, bool is_windowed) {
    std::vector<int> pages;
    for (int sequence = 0; sequence < size.sequences; ++sequence) {
      for (int first = 0; first < size.context; first += table.page_tokens)
        pages.push_back(page_of(is_windowed, sequence, first));
    }
    device(rank).upload(runtime::address_of(table.table), std::as_bytes(std::span(pages)));
  };
  for (int rank = 0; rank < ranks(); ++rank) {
    const runtime::CacheView& view = cache(rank).view();
    fill_table(rank, view.table, false);
    if (view.window > 0) fill_table(rank, view.window_table, true);
    ranks_[rank].weights.load(*ranks_[rank].module, kernel.manifest, provider_of(source), rank);
  }
}

/// Backwards, so that a tile which ignored the page table would be wrong.
int Residence::page_of(bool is_windowed, int sequence, int64_t position) const {
  const CacheLayout& layout = cache().layout();
  const int64_t pages = is_windowed ? layout.window_pages : layout.pages;
  const int64_t span = is_windowed ? layout.window_span : layout.table_stride;
  return static_cast<int>(pages - 1 - (sequence * span + position / layout.page_tokens % span));
}

void Residence::seed_cache(const Graph& graph, float spread) {
  for (abi::StateCopies& copies : state_copies_) copies = {copies.read | 1, copies.read & ~1U};
  std::uint64_t seed = 1;
  for (Rank& rank : ranks_) {
    std::uint64_t common_seed = std::uint64_t{1} << 48;  // of the pools that every rank has whole
    for (std::size_t index = 0; index < pools_.size(); ++index) {
      const Pool& pool = pools_[index];
      const int64_t count = rank.cache.layout().bytes_of(pool) / pool.value_bytes;
      std::uint64_t& next = pool.is_split() ? seed : common_seed;
      runtime::fill_random(rank.device, *rank.module, rank.cache.view().pools[index].address, count, pool.value_bytes,
                           spread * size_of_past(graph, pool.tensor), std::exchange(next, next + count));
    }
  }
}

std::vector<float> Residence::read_cache(std::size_t pool, int sequence, int end, int begin) {
  const Pool& own = pools_.at(pool);
  const int parts = own.is_split() ? ranks() : 1;
  const int64_t heads = own.heads;
  const int64_t dim = own.width;
  const int64_t page_tokens = cache().layout().page_tokens;
  std::vector<float> rows(int64_t{end - begin} * parts * heads * dim);
  for (int rank = 0; rank < parts; ++rank) {
    const auto [address, strides] = cache(rank).view().pools[pool];
    for (int64_t first = begin / page_tokens * page_tokens; first < end; first += page_tokens) {
      const std::vector<float> page =
          download_numbers(device(rank), address + int64_t{strides.page} * page_of(own.window > 0, sequence, first),
                           heads * page_tokens * dim, own.value_bytes);
      for (int64_t token = std::max<int64_t>(begin - first, 0); token < std::min(page_tokens, end - first); ++token) {
        for (int64_t head = 0; head < heads; ++head) {
          std::ranges::copy(std::span(page).subspan((head * page_tokens + token) * dim, dim),
                            &rows[(((first + token - begin) * parts + rank) * heads + head) * dim]);
        }
      }
    }
  }
  return rows;
}

std::vector<float> Residence::read_state(std::size_t pool, int sequence, int head) {
  const Pool& own = pools_.at(pool);
  const auto [address, strides] = cache(head / own.heads).view().pools[pool];
  const runtime::Address state = address + int64_t{strides.page} * state_copies_.at(sequence).written;
  return download_numbers(device(head / own.heads), state + head % own.heads * strides.head,
                          int64_t{own.rows} * own.width, own.value_bytes);
}

void Residence::turn_states(std::span<const Row> rows) {
  if (state_copies_.empty()) return;
  std::set<std::size_t> sequences;
  for (const Row& row : rows) {
    if (row.position >= 0 && row.sequence >= 0 && row.sequence < std::ssize(state_copies_))
      sequences.insert(row.sequence);
  }
  for (const std::size_t sequence : sequences) std::swap(state_copies_[sequence].read, state_copies_[sequence].written);
  for (const Rank& rank : ranks_)
    rank.device.upload(runtime::address_of(rank.cache.view().state_copies), std::as_bytes(std::span(state_copies_)));
}

Session::Session(Residence& residence, const Graph& graph, Kernel kernel)
    : residence_(residence),
      manifest_(std::move(kernel.manifest)),
      routers_(graph.routers),
      inputs_(graph.inputs),
      outputs_(graph.outputs),
      team_(make_launchers(kernel.image)) {}

std::vector<runtime::Launcher*> Session::make_launchers(const std::string& image) {
  std::vector<runtime::Launcher*> all;
  for (int rank = 0; rank < residence_.ranks(); ++rank) {
    modules_.push_back(residence_.device(rank).load(image));
    all.push_back(&launchers_.emplace_back(residence_.device(rank), *modules_.back(), manifest_,
                                           residence_.weights(rank), residence_.cache(rank).view()));
    all.back()->set_skips_rows(true);
  }
  return all;
}

std::vector<int> Session::step(std::span<const Row> rows) {
  const NvtxRange range("step");
  tokens_ = static_cast<int>(rows.size());
  write_inputs(rows);
  write_sampling(rows);
  write_pins(rows);
  residence_.turn_states(rows);
  repeat();
  team_.finish();
  if (manifest_.vocabulary == 0) return {};
  const auto tokens_of = [this](int rank) {
    return download<int>(residence_.device(rank), launchers_[rank].rows(kNextTokens).address, tokens_);
  };
  std::vector<int> tokens = tokens_of(0);
  for (int rank = 1; rank < residence_.ranks(); ++rank) {
    if (tokens_of(rank) != tokens) throw WrongResult("rank {} sampled other tokens than rank 0", rank);
  }
  return tokens;
}

std::vector<float> Session::logits(int row) {
  std::vector<float> values;
  for (const Port& port : outputs_) {
    for (int rank = 0; rank < parts_of(port); ++rank) {
      const auto [address, stride] = launchers_[rank].rows(port.name);
      const int64_t width = port.view.width / parts_of(port);
      if (port.type == DType::kF32) {
        std::ranges::copy(download<float>(residence_.device(rank), address + row * stride, width),
                          std::back_inserter(values));
      } else if (port.type == DType::kBf16) {
        std::ranges::transform(download<std::uint16_t>(residence_.device(rank), address + row * stride, width),
                               std::back_inserter(values), from_bf16);
      }
    }
  }
  return values;
}

std::vector<std::vector<int>> Session::routes() {
  return read_routes(residence_.device(), launcher(), routers_, tokens_);
}

template <class Value>
void Session::write(const std::string& input, const std::vector<Value>& values, int only_rank) {
  for (int rank = 0; rank < residence_.ranks(); ++rank) {
    if (only_rank < 0 || rank == only_rank)
      residence_.device(rank).upload(launchers_[rank].rows(input).address, std::as_bytes(std::span(values)));
  }
}

void Session::write_sampling(std::span<const Row> rows) {
  if (manifest_.vocabulary == 0) return;
  sampling_.clear();
  last_rows_.clear();
  for (int row = 0; row < tokens_; ++row) {
    sampling_.push_back(to_abi(rows[row].sampling, rows[row].position));
    if (row + 1 == tokens_ || rows[row + 1].sequence != rows[row].sequence) last_rows_.push_back(row);
  }
  write(kSampling, sampling_);
}

void Session::keep_last_rows() {
  if (last_rows_.size() == sampling_.size()) return;
  std::vector<std::vector<float>> expected;
  expected.reserve(last_rows_.size());
  for (const int row : last_rows_) expected.push_back(logits(row));
  for (abi::Sampling& row : sampling_) row.follower = abi::Sampling::kUnwanted;
  for (const int row : last_rows_) sampling_[row].follower = -1;
  write(kSampling, sampling_);
  for (int rank = 0; rank < residence_.ranks(); ++rank) {
    const auto [address, stride] = launchers_[rank].rows(kLogits);
    residence_.device(rank).fill(address, 0, stride * tokens_);
  }
  repeat();
  team_.finish();
  for (std::size_t index = 0; index < expected.size(); ++index) {
    if (logits(last_rows_[index]) != expected[index])
      throw WrongResult("the logits of row {} change when the other rows' are skipped", last_rows_[index]);
  }
}

void Session::write_inputs(std::span<const Row> rows) {
  sequence_tokens_ = manifest_.pools.empty() ? sequence_length(rows) : 0;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const Port& port = inputs_[index];
    const int64_t width = port.view.width / parts_of(port);
    const int64_t stride = launcher().rows(port.name).stride / size_of(port.type);
    for (int part = 0; part < parts_of(port); ++part) {
      std::vector<float> values(rows.size() * stride);
      for (std::size_t row = 0; row < rows.size(); ++row)
        std::copy_n(&input_of(rows[row], inputs_, index)[part * width], width, &values[row * stride]);
      const auto write_as = [&](auto convert) {
        std::vector<decltype(convert(0.0F))> converted(values.size());
        std::ranges::transform(values, converted.begin(), convert);
        write(port.name, converted, port.is_split ? part : -1);
      };
      if (port.type == DType::kBf16) write_as(to_bf16);
      if (port.type == DType::kF32) write_as([](float value) { return value; });
      if (port.type == DType::kI32) write_as([](float value) { return static_cast<int>(value); });
    }
  }
}

// The launcher starts every input as -1, which pins nothing.
void Session::write_pins(std::span<const Row> rows) {
  has_pins_ |= std::ranges::any_of(rows, [](const Row& row) { return !row.route.empty(); });
  for (int64_t index = 0; has_pins_ && index < std::ssize(routers_); ++index) {
    const Router& router = routers_[index];
    write(manifest_.tensors[router.pinned.tensor].name,
          pins_of(rows, index, router.top_k, round_up(router.top_k, kRowAlignment)));
  }
}

std::vector<std::vector<int>> read_routes(runtime::Device& device, const runtime::Launcher& launcher,
                                          const std::vector<Router>& routers, int rows) {
  std::vector<std::vector<int>> routes(rows);
  for (const Router& router : routers) {
    const auto [address, stride] = launcher.rows(launcher.manifest().tensors[router.chosen.tensor].name);
    const std::vector<int> words = download<int>(device, address, rows * stride / 4);
    for (int row = 0; row < rows; ++row)
      std::copy_n(&words[row * stride / 4], router.top_k, std::back_inserter(routes[row]));
  }
  return routes;
}

runtime::WeightProvider provider_of(const WeightSource& source) {
  const auto find = [&source](const std::string& name) { return runtime::SourceTensor{source.find(name)}; };
  return {find, [&source](std::span<const std::byte> bytes) { source.release(bytes); }};
}

abi::Sampling to_abi(const Sampling& sampling, int position) {
  return {sampling.temperature, sampling.top_k, sampling.top_p, position, sampling.seed};
}

void require_memory(int64_t bytes, int64_t available, const std::string& device) {
  if (bytes <= available) return;
  throw EnvironmentError("this needs {} of memory and {} has {}; lower --batch, --context or --layers",
                         human_bytes(bytes), device, human_bytes(available));
}

}  // namespace megaloom
