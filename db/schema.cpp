#include "db/schema.h"

#include <algorithm>
#include <array>

#include "core/support/error.h"

namespace megaloom {
namespace {

constexpr std::int64_t kApplicationId = 0x4D4C4F4D;  // "MLOM"
constexpr std::int64_t kFirstVersion = 2;

/// The first released version. It never changes: a new file goes through the migrations too.
constexpr const char* kSchema = R"(
CREATE TABLE studies (
  id           INTEGER PRIMARY KEY,
  graph        TEXT NOT NULL,
  batch        INTEGER NOT NULL,
  context      INTEGER NOT NULL,
  routing      TEXT NOT NULL DEFAULT '',
  device       TEXT NOT NULL,
  toolchain    TEXT NOT NULL,
  generator    TEXT NOT NULL,
  source       TEXT NOT NULL CHECK (source IN ('measured', 'predicted')),
  workload     TEXT NOT NULL,
  argument     TEXT NOT NULL,
  layers       INTEGER NOT NULL DEFAULT 0,
  weight       REAL NOT NULL DEFAULT 1,
  bytes_per_us REAL NOT NULL DEFAULT 0,
  winner       INTEGER REFERENCES trials (id),
  winner_us    REAL,
  floor_us     REAL,
  trace        BLOB,
  UNIQUE (graph, batch, context, routing, device, toolchain, generator, source)
);
CREATE TABLE trials (
  id           INTEGER PRIMARY KEY,
  study        INTEGER NOT NULL REFERENCES studies (id),
  knobs        TEXT NOT NULL,
  verdict      TEXT NOT NULL,
  detail       TEXT NOT NULL,
  median_us    REAL CHECK ((verdict = 'ok') = (median_us IS NOT NULL)),
  samples_us   TEXT NOT NULL,
  created_at   TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  changes      TEXT NOT NULL DEFAULT '{}',
  scaled_us    REAL,
  incumbent_us REAL NOT NULL DEFAULT 0,
  predicted_us REAL NOT NULL DEFAULT 0,
  host         TEXT NOT NULL DEFAULT '',
  UNIQUE (study, knobs)
);
CREATE INDEX trials_by_time ON trials (study, scaled_us);
)";

/// Each leads to the next version.
constexpr std::array kMigrations = {R"(
ALTER TABLE studies ADD COLUMN quantize TEXT NOT NULL DEFAULT '';
ALTER TABLE studies ADD COLUMN kv_cache TEXT NOT NULL DEFAULT 'bf16';
)",
                                    R"(
ALTER TABLE studies ADD COLUMN draft_tokens TEXT NOT NULL DEFAULT '{}';
)"};
constexpr std::int64_t kSchemaVersion = kFirstVersion + std::ssize(kMigrations);

/// 0 for an empty file.
std::int64_t version_of(sqlite::Connection& connection) {
  std::int64_t version = 0;
  // One statement, so that another process creating the file is seen either before or after.
  connection.query(
      "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
      "FROM pragma_application_id, pragma_user_version",
      {}, [&](const sqlite::Row& row) {
        version = row.integer(1);
        const bool is_empty = row.integer(0) == 0 && version == 0 && row.integer(2) == 0;
        if (is_empty || (row.integer(0) == kApplicationId && version > 0)) return;
        throw InputError("{}: this database belongs to another program; choose another file with --db",
                         connection.path());
      });
  if (version == 0 || (version >= kFirstVersion && version <= kSchemaVersion)) return version;
  throw InputError("{}: has schema version {} and this Megaloom reads versions {} to {}; {}", connection.path(),
                   version, kFirstVersion, kSchemaVersion,
                   version > kSchemaVersion ? "upgrade Megaloom" : "tune into a new file");
}

}  // namespace

void require_schema(sqlite::Connection& connection, bool may_write) {
  const std::int64_t found = version_of(connection);
  if (found == kSchemaVersion || (found != 0 && !may_write)) return;
  if (!may_write) connection.detach();
  connection.transaction([&] {
    const std::int64_t version = version_of(connection);  // another process may have got there first
    if (version == 0) connection.script(kSchema);
    for (std::int64_t from = std::max(version, kFirstVersion); from < kSchemaVersion; ++from)
      connection.script(kMigrations.at(from - kFirstVersion));
    connection.script(
        fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, kSchemaVersion).c_str());
  });
}

const char* added_columns(sqlite::Connection& connection) {
  constexpr std::array<const char*, kMigrations.size() + 1> kByVersion = {
      "'', 'bf16', '{}'", "quantize, kv_cache, '{}'", "quantize, kv_cache, draft_tokens"};
  return kByVersion.at(version_of(connection) - kFirstVersion);
}

}  // namespace megaloom
