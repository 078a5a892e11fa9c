#include "runtime/files/json.h"

#include <iconv.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "manifest/error.h"

namespace megaloom {
namespace {

using nlohmann::json;

/// Our files begin with a byte-order mark or with ASCII, so two bytes tell UTF-16 and its order.
const char* encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.find('\0') == 1) return "UTF-16LE";
  return bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0') ? "UTF-16BE" : nullptr;
}

std::string to_utf8(std::string bytes, const char* encoding, const std::string& file) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* source = bytes.data();
  char* destination = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  iconv(converter, &source, &unread, &destination, &room);
  iconv_close(converter);
  require(unread == 0, file, ": is neither UTF-8 nor UTF-16 text");
  text.resize(text.size() - room);
  return text;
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
  require(contents.substr(0, 64).find("version https://git-lfs") == std::string_view::npos, file,
          ": this is a Git LFS pointer, not the file itself; run 'git lfs pull'");
}

JsonField JsonField::read(const std::filesystem::path& path) { return parse(read_text(path), path.string()); }

std::string JsonField::dump() const { return is_absent() ? "" : value_->dump(-1, ' ', true).substr(0, 60); }

std::string decode_text(std::string bytes, const std::string& file) {
  if (const char* encoding = encoding_of(bytes)) bytes = to_utf8(std::move(bytes), encoding, file);
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; bytes.starts_with(kMark)) bytes.erase(0, kMark.size());
  return bytes;
}

std::string read_text(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  require(error || size <= JsonField::kMaxBytes, path.string(), ": a text file may have at most ", JsonField::kMaxBytes,
          " bytes, and this has ", size);
  std::string bytes(error ? 0 : size, '\0');
  require(!error && std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)), path.string(),
          ": cannot be read as a file");
  return decode_text(std::move(bytes), path.string());
}

JsonField JsonField::parse(std::string text, const std::string& file) {
  refuse_lfs_pointer(text, file);
  replace_non_finite(text);
  const auto limit_depth = [&file](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
    require(depth <= kMaxDepth, file, ": nested more than ", kMaxDepth, " levels deep");
    return true;
  };
  try {
    JsonField root(std::make_shared<json>(json::parse(text, limit_depth, true, true)), file, "");
    require(root.value_->is_object(), file, ": must hold a JSON object");
    return root;
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    throw Error(Failure::kInput, concat(file, ": not valid JSON:", cause.substr(cause.find(']') + 1, 200)));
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

bool JsonField::is_number() const { return *this && value_->is_number(); }

std::int64_t JsonField::integer(std::int64_t least, std::int64_t most) const {
  const double value = is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    expected(concat("a whole number from ", least, " to ", most));
  }
  return static_cast<std::int64_t>(value);
}

double JsonField::positive() const {
  if (number() <= 0) expected("a positive number");
  return number();
}

double JsonField::number() const {
  if (!is_number() || std::abs(value_->get<double>()) > 1e30) expected("a finite number");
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

std::vector<JsonField> JsonField::items() const {
  if (!is_list()) expected("a list");
  std::vector<JsonField> fields;
  for (const json& item : *value_) {
    fields.push_back({std::shared_ptr<const json>(value_, &item), file_, concat(name_, "[", fields.size(), "]")});
  }
  return fields;
}

std::vector<std::string> JsonField::keys() const {
  if (!*this || !value_->is_object()) expected("an object");
  std::vector<std::string> names;
  for (const auto& member : value_->items()) names.push_back(member.key());
  return names;
}

void JsonField::refuse(const std::string& complaint) const {
  throw Error(Failure::kInput, concat(file_, ": ", name_, " ", complaint));
}

void JsonField::expected(const std::string& kind) const {
  if (is_absent()) refuse("is missing; it must be " + kind);
  refuse(concat("must be ", kind, ", not ", dump()));
}

}  // namespace megaloom
