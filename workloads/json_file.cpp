#include "workloads/json_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

using nlohmann::json;

/// JSON's own escapes can spell any UTF-16 unit, and units past ASCII occur only inside strings.
std::string from_utf16(std::string_view bytes, bool little_endian) {
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const auto byte = [&](bool second) { return static_cast<unsigned char>(bytes[at + (second ? 1 : 0)]); };
    const int unit = byte(little_endian) << 8 | byte(!little_endian);
    if (unit == 0xFEFF && at == 0) continue;
    text += unit < 128 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return text;
}

std::string to_utf8(std::string bytes) {
  if (bytes.size() < 2) return bytes;
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return from_utf16(bytes, true);
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return from_utf16(bytes, false);
  return bytes;
}

/// Python writes these bare words. Their stand-ins are as long, to keep columns, and fit no field that we read.
void replace_non_finite(std::string& text) {
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string) {
      at += text[at] == '\\' ? 1 : 0;
    } else if (text.compare(at, 8, "Infinity") == 0) {
      text.replace(at, 8, "1.00e308");
    } else if (text.compare(at, 3, "NaN") == 0) {
      text.replace(at, 3, "\"?\"");
      at += 2;
    }
  }
}

}  // namespace

void refuse_lfs_pointer(std::string_view contents, const std::string& file) {
  if (contents.substr(0, 64).find("version https://git-lfs") == std::string_view::npos) return;
  throw InputError("{}: this is a Git LFS pointer, not the file itself; run 'git lfs pull'", file);
}

JsonField JsonField::read(const std::filesystem::path& path) { return parse(read_text(path), path.string()); }

std::string JsonField::dump() const { return is_absent() ? "" : value_->dump(-1, ' ', true).substr(0, 60); }

std::string read_text(const std::filesystem::path& path) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error); !error && size > JsonField::kMaxBytes) {
    throw InputError("{}: a text file may have at most {} bytes, and this has {}", path.string(), JsonField::kMaxBytes,
                     size);
  }
  std::optional<std::string> contents = std::filesystem::is_regular_file(path, error) ? read_file(path) : std::nullopt;
  if (!contents) throw InputError("{}: cannot be read as a file", path.string());
  return to_utf8(std::move(*contents));
}

JsonField JsonField::parse(std::string text, const std::string& file) {
  refuse_lfs_pointer(text, file);
  replace_non_finite(text);
  const auto limit_depth = [&file](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    if (depth > kMaxDepth) throw InputError("{}: nested more than {} levels deep", file, kMaxDepth);
    return true;
  };
  try {
    JsonField root(std::make_shared<json>(json::parse(text, limit_depth, true, true)), file, "");
    if (!root.value_->is_object()) throw InputError("{}: must hold a JSON object", file);
    return root;
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError("{}: not valid JSON:{}", file, cause.substr(cause.find(']') + 1, 200));
  }
}

JsonField JsonField::operator[](const std::string& key) const {
  const std::string name = name_.empty() ? key : name_ + "." + key;
  if (!*this) return {nullptr, file_, name};
  if (!value_->is_object()) expected("an object");
  const auto member = value_->find(key);
  return {member == value_->end() ? nullptr : std::shared_ptr<const json>(value_, &*member), file_, name};
}

JsonField::operator bool() const { return value_ != nullptr && !value_->is_null(); }

bool JsonField::is_list() const { return *this && value_->is_array(); }

bool JsonField::is_text() const { return *this && value_->is_string(); }

std::int64_t JsonField::integer(std::int64_t least, std::int64_t most) const {
  const double value = *this && value_->is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    expected(fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<std::int64_t>(value);
}

double JsonField::positive() const {
  if (number() <= 0) expected("a positive number");
  return number();
}

double JsonField::number() const {
  if (!*this || !value_->is_number() || std::abs(value_->get<double>()) > 1e30) expected("a finite number");
  return value_->get<double>();
}

bool JsonField::boolean() const {
  if (!*this || !value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

std::string JsonField::text() const {
  if (!*this || !value_->is_string()) expected("a string");
  return value_->get<std::string>();
}

std::string JsonField::one_of(const std::vector<std::string>& choices) const {
  if (std::ranges::count(choices, text()) == 0)
    refuse(fmt::format("cannot be {}; {}", dump(), suggestion(text(), choices)));
  return text();
}

void JsonField::allow_only(const std::vector<std::string>& known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::count(known, key) == 0)
      (*this)[key.substr(0, 60)].refuse("is no key here; " + suggestion(key, known));
  }
}

std::vector<JsonField> JsonField::items() const {
  if (!is_list()) expected("a list");
  std::vector<JsonField> fields;
  for (const json& item : *value_) {
    fields.push_back({std::shared_ptr<const json>(value_, &item), file_, fmt::format("{}[{}]", name_, fields.size())});
  }
  return fields;
}

std::vector<std::string> JsonField::keys() const {
  if (!*this || !value_->is_object()) expected("an object");
  std::vector<std::string> names;
  for (const auto& member : value_->items()) names.push_back(member.key());
  return names;
}

void JsonField::refuse(const std::string& complaint) const { throw InputError("{}: {} {}", file_, name_, complaint); }

void JsonField::expected(const std::string& kind) const {
  if (is_absent()) refuse("is missing; it must be " + kind);
  refuse(fmt::format("must be {}, not {}", kind, dump()));
}

}  // namespace megaloom
