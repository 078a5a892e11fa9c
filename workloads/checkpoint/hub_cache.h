#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace megaloom {

/// The folder of "owner/model" in the local Hugging Face cache. Nothing is downloaded.
std::optional<std::filesystem::path> find_in_hub_cache(const std::string& model_id);

}  // namespace megaloom
