#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace megaloom::sqlite {

struct Blob {
  std::string_view bytes;
};
using Value = std::variant<std::nullptr_t, std::int64_t, double, std::string, Blob>;

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
  [[nodiscard]] std::int64_t integer(int column) const;
  [[nodiscard]] double real(int column) const;
  [[nodiscard]] std::string text(int column) const;

 private:
  sqlite3_stmt* statement_;
};

/// Values are only ever bound, never pasted into SQL. Failures name the file and carry the right exit code.
class Connection {
 public:
  /// A file that may not be written opens for reading.
  explicit Connection(const std::filesystem::path& path, bool creates = true);

  /// Goes on with an empty database in memory, and leaves the file as it is.
  void detach();

  /// Several statements, with no values.
  void script(const char* sql);
  void query(const char* sql, const std::vector<Value>& values, const std::function<void(const Row&)>& on_row = {});
  /// The first column of the last row, or else 0 or no text.
  std::int64_t integer(const char* sql, const std::vector<Value>& values = {});
  std::string text(const char* sql, const std::vector<Value>& values);
  /// All or nothing. Takes the write lock first, so that writers queue instead of deadlocking.
  void transaction(const std::function<void()>& work);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void check(int result) const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace megaloom::sqlite
