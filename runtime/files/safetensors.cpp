#include "runtime/files/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "manifest/error.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 50;

std::shared_ptr<const std::byte> map_file(const std::string& path, std::size_t size) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const std::string cause = std::generic_category().message(errno);
  if (file >= 0) close(file);
  require(address != MAP_FAILED, path, ": cannot be read: ", cause);
  return {static_cast<const std::byte*>(address), [=](const std::byte* /*bytes*/) { munmap(address, size); }};
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : path_(path.string()) {
  std::error_code error;
  size_ = std::filesystem::file_size(path, error);
  require(!error, path_, ": cannot be read: ", error.message());
  const auto reach = [this](std::uint64_t end) {
    require(end <= size_, path_, ": the file is cut off at ", size_, " bytes of at least ", end, "; download it again");
  };
  std::uint64_t header_size = 0;
  reach(sizeof header_size);
  mapping_ = map_file(path_, size_);
  const std::string_view contents(reinterpret_cast<const char*>(mapping_.get()), size_);
  refuse_lfs_pointer(contents, path_);
  std::memcpy(&header_size, contents.data(), sizeof header_size);
  require(header_size <= JsonField::kMaxBytes, path_, ": not a safetensors file, or its header is over ",
          JsonField::kMaxBytes, " bytes");
  const std::uint64_t data_start = sizeof header_size + header_size;
  reach(data_start);

  const JsonField header = JsonField::parse(std::string(contents.substr(sizeof header_size, header_size)), path_);
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    TensorEntry& entry = tensors_[name];
    entry.type = header[name]["dtype"].text();
    for (const JsonField& extent : header[name]["shape"].items())
      entry.shape.push_back(extent.integer(0, kLargestSize));
    const std::vector<JsonField> offsets = header[name]["data_offsets"].items();
    if (offsets.size() != 2) header[name]["data_offsets"].refuse("must be a beginning and an end");
    const std::int64_t begin = offsets[0].integer(0, kLargestSize);
    const std::int64_t end = offsets[1].integer(begin, kLargestSize);
    reach(data_start + end);
    entry.bytes = {mapping_.get() + data_start + begin, static_cast<std::size_t>(end - begin)};
  }
}

void SafetensorsFile::evict(std::span<const std::byte> bytes) const {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(mapping_.get());
  if (offset >= size_) return;
  const std::size_t into_page = offset % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace megaloom
