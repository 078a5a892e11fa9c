// The calls that describe a package and make a model of it.

#include <array>
#include <fstream>
#include <set>

#include "runtime/c/buffers.h"
#include "runtime/c/handles.h"

namespace {

using namespace megaloom;
using namespace megaloom::runtime;

std::shared_ptr<const Package> contents_of(const megaloom_package* package) {
  return package != nullptr ? package->contents : linked_package();
}

std::string read_part(const std::string& folder, const std::string& name) {
  const std::ifstream file(folder + "/" + name, std::ios::binary);
  require(file.good(), folder, "/", name, ": cannot be read; is this a folder that export wrote?");
  return concat(file.rdbuf());
}

std::vector<int> devices_of(const megaloom_setup& setup, const Manifest& manifest) {
  std::vector<int> ordinals;
  for (int rank = 0; rank < std::ssize(manifest.devices); ++rank) {
    const int usual = manifest.shares_gpu() ? 0 : rank;
    ordinals.push_back(setup.buffers != nullptr ? setup.buffers[rank].device
                                                : (setup.devices != nullptr ? setup.devices[rank] : usual));
  }
  const std::size_t gpus = std::set(ordinals.begin(), ordinals.end()).size();
  require(gpus == (manifest.shares_gpu() ? 1 : ordinals.size()), "these kernels were exported for ", ordinals.size(),
          " ranks on ", manifest.shares_gpu() ? "one GPU" : "a GPU each", ", and ", gpus, " are named");
  return ordinals;
}

CacheSize cache_size_of(const megaloom_setup& setup, const Package& package) {
  require(setup.pools == nullptr, "pools need buffers, which hold their page table");
  require(setup.sequences >= 0 && setup.kv_tokens >= 0 && setup.kv_tokens <= INT32_MAX,
          "sequences and kv_tokens must be from 0 to 2147483647");
  require(setup.context >= 0 && setup.context <= package.max_context, "context must be from 0 to ",
          package.max_context);
  return {std::max(setup.sequences > 0 ? setup.sequences : package.max_sequences, 1),
          std::max(setup.context > 0 ? setup.context : package.max_context, 1), setup.kv_tokens};
}

std::unique_ptr<megaloom_model> make_model(const megaloom_setup& setup, const megaloom_stream* streams) {
  std::shared_ptr<const Package> package = contents_of(setup.package);
  const std::vector<int> ordinals = devices_of(setup, package->buckets.back().manifest);
  const std::optional lent = setup.buffers != nullptr ? std::optional(LentBuffers(*package, setup)) : std::nullopt;
  const CacheSize size = lent ? CacheSize() : cache_size_of(setup, *package);
  auto made = std::make_unique<megaloom_model>();
  std::vector<Device*> ranks;
  for (const int ordinal : ordinals) {
    ranks.push_back(&made->devices.emplace_back(ordinal));
    package = package_for(package, ranks.back()->chip(), ranks.back()->name());
    for (const CudaDevice& other : made->devices) {
      if (other.ordinal() != ordinal) other.connect(made->devices.back());
    }
  }
  made->borrow_streams(streams);
  made->engine.emplace(lent ? made->model.emplace(package, lent->on(made->devices))
                            : made->model.emplace(package, ranks, size));
  return made;
}

}  // namespace

megaloom_status megaloom_open_package(const char* folder, megaloom_package** package, megaloom_error* error) {
  return guarded(error, [&] {
    require(folder != nullptr && package != nullptr, "folder or package is null");
    *package = nullptr;
    const auto image_of = [=](const Manifest& bucket) { return read_part(folder, stem_of(bucket) + ".cubin"); };
    *package = new megaloom_package{std::make_shared<Package>(package_from(read_part(folder, kPackageFile), image_of))};
  });
}

void megaloom_close_package(megaloom_package* package) { delete package; }

megaloom_status megaloom_get_package_info(const megaloom_package* package, megaloom_info* info, megaloom_error* error) {
  return guarded(error, [&] {
    require(info != nullptr, "info is null");
    const Package& contents = *contents_of(package);
    const Manifest& largest = contents.buckets.back().manifest;
    const auto ranks = static_cast<int>(largest.devices.size());
    *info = {.ranks = ranks,
             .gpus = largest.shares_gpu() ? 1 : ranks,
             .max_tokens = largest.batch,
             .weight_bytes = largest.weight_bytes,
             .workspace_bytes = Model::workspace_bytes(contents),
             .ports = static_cast<int>(contents.ports.size())};
    if (contents.is_program()) return;
    if (largest.has_uniform_cache()) {
      info->layers = static_cast<int>(largest.pools.size() / 2);
      info->kv_heads = largest.pools.front().heads;
      info->head_dim = largest.pools.front().width;
    }
    info->vocabulary = largest.vocabulary;
    info->logits_stride = static_cast<int>(largest.exchanged("logits").row_stride / 4);
    info->page_tokens = largest.kv_page_tokens;
    info->max_sequences = contents.max_sequences;
    info->max_context = contents.max_context;
  });
}

megaloom_status megaloom_get_package_port(const megaloom_package* package, int32_t index, megaloom_port* port,
                                          megaloom_error* error) {
  return guarded(error, [&] {
    const std::vector<Package::Port>& ports = contents_of(package)->ports;
    require(port != nullptr, "port is null");
    require(index >= 0 && index < std::ssize(ports), "there is no port ", index, " among ", ports.size());
    constexpr std::array kTypes = {MEGALOOM_BFLOAT16, MEGALOOM_FLOAT32, MEGALOOM_INT32};
    const auto& [name, is_output, type, width, stride, limit, is_split] = ports[index];
    *port = {name.c_str(), is_output, kTypes.at(static_cast<std::size_t>(type)), width, stride, limit, is_split};
  });
}

megaloom_status megaloom_get_pools(const megaloom_package* package, megaloom_pool_info* pools, int32_t capacity,
                                   int32_t* count, megaloom_error* error) {
  return guarded(error, [&] {
    require(count != nullptr && (pools != nullptr || capacity == 0), "pools or count is null");
    const Manifest& manifest = contents_of(package)->buckets.back().manifest;
    *count = static_cast<int32_t>(manifest.pools.size());
    for (int index = 0; index < std::min(capacity, *count); ++index) {
      constexpr std::array kTypes = {MEGALOOM_FLOAT8_E4M3, MEGALOOM_BFLOAT16, MEGALOOM_FLOAT32};
      const auto [tensor, layer, kind, heads, rows, width, value_bytes, window] = manifest.pools[index];
      pools[index] = {manifest.tensors[tensor].name.c_str(), kTypes.at(value_bytes / 2), heads, rows, width, window};
    }
  });
}

megaloom_status megaloom_create_with(const megaloom_setup* setup, const megaloom_stream* streams,
                                     megaloom_model** model, megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    *model = nullptr;
    require(setup != nullptr, "setup or buffers is null");
    *model = make_model(*setup, streams).release();
  });
}

megaloom_status megaloom_get_info(megaloom_info* info, megaloom_error* error) {
  return megaloom_get_package_info(nullptr, info, error);
}

megaloom_status megaloom_get_port(int32_t index, megaloom_port* port, megaloom_error* error) {
  return megaloom_get_package_port(nullptr, index, port, error);
}

megaloom_status megaloom_create(const megaloom_buffers* buffers, const megaloom_stream* streams, megaloom_model** model,
                                megaloom_error* error) {
  const megaloom_setup setup = {.buffers = buffers};
  return megaloom_create_with(buffers != nullptr ? &setup : nullptr, streams, model, error);
}

void megaloom_destroy(megaloom_model* model) { delete model; }
