#include "runtime/bundle/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "manifest/error.h"
#include "runtime/bundle/json_cursor.h"

namespace megaloom::bundle {
namespace {

std::string_view map_whole(const std::string& path, TensorSet& owner) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  require(!error, path, ": cannot be read: ", error.message());
  require(size > 0, path, ": is empty; download it again");
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const std::string cause = std::generic_category().message(errno);
  if (file >= 0) close(file);
  require(address != MAP_FAILED, path, ": cannot be read: ", cause);
  owner.keep({address, [size](void* start) { munmap(start, size); }});
  return {static_cast<const char*>(address), size};
}

/// With `wanted`, only those tensors.
void add_file(const std::string& path, const std::set<std::string>* wanted, TensorSet& tensors) {
  const std::string_view contents = map_whole(path, tensors);
  require(!contents.starts_with("version https://git-lfs"), path, ": is a Git LFS pointer; run git lfs pull");
  std::uint64_t header_size = 0;
  std::memcpy(&header_size, contents.data(), std::min(sizeof header_size, contents.size()));
  require(contents.size() >= sizeof header_size && header_size <= contents.size() - sizeof header_size, path,
          ": is cut off, or is not a safetensors file");
  const std::string_view data = contents.substr(sizeof header_size + header_size);
  const std::map<std::string, abi::SourceType> types = {
      {"BF16", abi::kSourceBf16}, {"F16", abi::kSourceF16}, {"F32", abi::kSourceF32}};

  JsonCursor header(contents.substr(sizeof header_size, header_size), path);
  header.members([&](const std::string& name) {
    if (name == "__metadata__" || (wanted != nullptr && !wanted->contains(name))) return header.skip();
    std::string type;
    std::map<std::string, std::vector<std::int64_t>> lists;
    header.members([&](const std::string& key) {
      if (key == "shape" || key == "data_offsets")
        return header.items([&] { lists[key].push_back(header.whole_number()); });
      if (key != "dtype") return header.skip();
      type = header.text();
    });
    const std::vector<std::int64_t>& offsets = lists["data_offsets"];
    if (type == "I64" || type == "BOOL") return;  // a module's buffer, never a weight
    require(types.contains(type), path, ": ", name, " has type ", type,
            "; use a bfloat16, float16 or float32 checkpoint");
    require(offsets.size() == 2 && offsets[0] <= offsets[1] && offsets[1] <= std::ssize(data), path, ": is cut off at ",
            name, "; download it again");
    tensors.add(name, lists["shape"],
                {types.at(type), std::as_bytes(std::span(data.substr(offsets[0], offsets[1] - offsets[0])))});
  });
}

}  // namespace

TensorSet map_safetensors(const std::filesystem::path& path) {
  TensorSet tensors;
  std::error_code ignored;
  const std::string index = path / "model.safetensors.index.json";
  if (!std::filesystem::exists(index, ignored)) {
    add_file(std::filesystem::is_directory(path, ignored) ? path / "model.safetensors" : path, nullptr, tensors);
    return tensors;
  }
  std::map<std::filesystem::path, std::set<std::string>> shards;
  JsonCursor root(map_whole(index, tensors), index);
  root.members([&](const std::string& key) {
    if (key != "weight_map") return root.skip();
    root.members([&](const std::string& name) { shards[root.text()].insert(name); });
  });
  for (const auto& [shard, names] : shards) {
    require(!shard.has_root_path() && std::ranges::find(shard, "..") == shard.end(), index,
            ": names a file outside its folder");
    add_file(path / shard, &names, tensors);
  }
  return tensors;
}

}  // namespace megaloom::bundle
