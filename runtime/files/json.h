#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace megaloom {

/// A value in someone's JSON file. Whatever is wrong with it is refused in a line that names the file and the field.
class JsonField {
 public:
  static constexpr std::int64_t kMaxBytes = 100'000'000;
  static constexpr int kMaxDepth = 64;

  /// Takes UTF-8 or UTF-16, with or without a byte-order mark, and Python's Infinity and NaN. It must hold an object.
  static JsonField read(const std::filesystem::path& path);
  static JsonField parse(std::string text, const std::string& file);

  /// A member, which may be absent.
  [[nodiscard]] JsonField operator[](const std::string& key) const;
  [[nodiscard]] bool is_absent() const { return value_ == nullptr; }
  /// Neither absent nor null.
  explicit operator bool() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool is_number() const;

  /// 4096, 4096.0 and 4.096e3 are all whole numbers.
  [[nodiscard]] std::int64_t integer(std::int64_t least, std::int64_t most) const;
  [[nodiscard]] double positive() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::vector<JsonField> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;

  /// The start of its JSON text.
  [[nodiscard]] std::string dump() const;
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& file() const { return file_; }
  [[noreturn]] void refuse(const std::string& complaint) const;

 private:
  JsonField(std::shared_ptr<const nlohmann::json> value, std::string file, std::string name)
      : value_(std::move(value)), file_(std::move(file)), name_(std::move(name)) {}
  [[noreturn]] void expected(const std::string& kind) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string file_;
  std::string name_;
};

/// UTF-8 or UTF-16, as UTF-8 without a byte-order mark.
std::string decode_text(std::string bytes, const std::string& file);
/// The same for a whole file.
std::string read_text(const std::filesystem::path& path);

/// Refuses the small text file that Git leaves in place of a large one.
void refuse_lfs_pointer(std::string_view contents, const std::string& file);

}  // namespace megaloom
