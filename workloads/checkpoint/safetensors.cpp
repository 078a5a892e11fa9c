#include "workloads/checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include "core/support/files.h"

namespace megaloom {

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
