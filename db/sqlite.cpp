#include "db/sqlite.h"

#include <sqlite3.h>

#include "core/support/error.h"

namespace megaloom::sqlite {
namespace {

constexpr int kLockWaitMs = 60'000;

int bind(sqlite3_stmt* statement, int index, const Value& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return sqlite3_bind_int64(statement, index, *number);
  if (const auto* number = std::get_if<double>(&value)) return sqlite3_bind_double(statement, index, *number);
  if (const auto* text = std::get_if<std::string>(&value)) {
    return sqlite3_bind_text(statement, index, text->data(), static_cast<int>(text->size()), nullptr);
  }
  if (const auto* blob = std::get_if<Blob>(&value))
    return sqlite3_bind_blob64(statement, index, blob->bytes.data(), blob->bytes.size(), nullptr);
  return sqlite3_bind_null(statement, index);
}

}  // namespace

std::int64_t Row::integer(int column) const { return sqlite3_column_int64(statement_, column); }
double Row::real(int column) const { return sqlite3_column_double(statement_, column); }
std::string Row::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

// The journal stays in its default mode: WAL cannot be read from a read-only folder, nor kept on a network disk.
Connection::Connection(const std::filesystem::path& path, bool creates)
    : path_(path.string()), handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  // With a folder in front, ":memory:" and "file:..." are names like any other.
  const std::filesystem::path plain = std::filesystem::path(".") / path;
  if (std::error_code ignored; !creates && !std::filesystem::exists(plain, ignored))
    throw InputError("{}: no such database; tune makes one", path_);
  const int result = sqlite3_open_v2(plain.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  handle_.reset(handle);
  check(result);
  sqlite3_busy_timeout(handle, kLockWaitMs);
  script("PRAGMA foreign_keys = ON");
}

void Connection::detach() {
  sqlite3* handle = nullptr;
  const int result = sqlite3_open(":memory:", &handle);
  handle_.reset(handle);
  check(result);
}

void Connection::script(const char* sql) { check(sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr)); }

void Connection::query(const char* sql, const std::vector<Value>& values,
                       const std::function<void(const Row&)>& on_row) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (int index = 0; index < std::ssize(values); ++index) check(bind(statement, index + 1, values[index]));
  int result = sqlite3_step(statement);
  for (; result == SQLITE_ROW; result = sqlite3_step(statement)) {
    if (on_row) on_row(Row(statement));
  }
  if (result != SQLITE_DONE) check(result);
}

std::int64_t Connection::integer(const char* sql, const std::vector<Value>& values) {
  std::int64_t found = 0;
  query(sql, values, [&found](const Row& row) { found = row.integer(0); });
  return found;
}

std::string Connection::text(const char* sql, const std::vector<Value>& values) {
  std::string found;
  query(sql, values, [&found](const Row& row) { found = row.text(0); });
  return found;
}

void Connection::transaction(const std::function<void()>& work) {
  script("BEGIN IMMEDIATE");
  try {
    work();
    script("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Connection::check(int result) const {
  const char* cause = sqlite3_errmsg(handle_.get());
  switch (result) {
    case SQLITE_OK: return;
    case SQLITE_NOTADB: throw InputError("{}: not a database; choose another file with --db", path_);
    case SQLITE_CANTOPEN:
      throw InputError("{}: cannot be opened; does its folder exist, and may you write there?", path_);
    case SQLITE_FULL:
    case SQLITE_IOERR:
    case SQLITE_BUSY:
    case SQLITE_NOMEM: throw EnvironmentError("{}: {}; the trials stored so far are intact", path_, cause);
    default: throw InputError("{}: {}; choose another file with --db", path_, cause);
  }
}

}  // namespace megaloom::sqlite
