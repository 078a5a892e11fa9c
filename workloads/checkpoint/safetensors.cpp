#include "workloads/checkpoint/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "core/support/files.h"
#include "runtime/files/json.h"

namespace megaloom {
namespace {

constexpr std::int64_t kLargestSize = std::int64_t{1} << 50;

std::shared_ptr<const std::byte> map_file(const std::string& path, std::size_t size) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* address = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const std::string cause = std::generic_category().message(errno);
  if (file >= 0) close(file);
  if (address == MAP_FAILED) throw InputError("{}: cannot be read: {}", path, cause);
  return {static_cast<const std::byte*>(address), [=](const std::byte* /*bytes*/) { munmap(address, size); }};
}

[[noreturn]] void cut_off(const std::string& path, std::uint64_t size, std::uint64_t needed) {
  throw InputError("{}: the file is cut off at {} bytes of at least {}; download it again", path, size, needed);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : path_(path.string()) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) throw InputError("{}: cannot be read: {}", path_, error.message());
  std::uint64_t header_size = 0;
  if (size < sizeof header_size) cut_off(path_, size, sizeof header_size);
  mapping_ = map_file(path_, size);
  const std::string_view contents(reinterpret_cast<const char*>(mapping_.get()), size);
  refuse_lfs_pointer(contents, path_);
  std::memcpy(&header_size, contents.data(), sizeof header_size);
  if (header_size > JsonField::kMaxBytes) {
    throw InputError("{}: not a safetensors file, or its header is over {} bytes", path_, JsonField::kMaxBytes);
  }
  const std::uint64_t data_start = sizeof header_size + header_size;
  if (size < data_start) cut_off(path_, size, data_start);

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
    if (size < data_start + end) cut_off(path_, size, data_start + end);
    entry.bytes = {mapping_.get() + data_start + begin, static_cast<std::size_t>(end - begin)};
  }
}

void evict(std::span<const std::byte> bytes) {
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, TensorEntry>& tensors) {
  nlohmann::json header = nlohmann::json::object();
  std::size_t offset = 0;
  for (const auto& [name, entry] : tensors) {
    header[name] = {
        {"dtype", entry.type}, {"shape", entry.shape}, {"data_offsets", {offset, offset + entry.bytes.size()}}};
    offset += entry.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t header_size = text.size();
  std::string contents(reinterpret_cast<const char*>(&header_size), sizeof header_size);
  contents.reserve(contents.size() + text.size() + offset);
  contents += text;
  for (const auto& [name, entry] : tensors) {
    contents.append(reinterpret_cast<const char*>(entry.bytes.data()), entry.bytes.size());
  }
  write_file(path, contents);
}

}  // namespace megaloom
