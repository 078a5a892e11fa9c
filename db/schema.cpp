#include "db/schema.h"

#include <array>

#include "core/support/error.h"

namespace megaloom {
namespace {

constexpr std::int64_t kApplicationId = 0x4D4C4F4D;  // "MLOM"

/// Entry n takes a file from version n to n + 1. A released entry never changes.
constexpr std::array kMigrations = {R"(
CREATE TABLE studies (
  id        INTEGER PRIMARY KEY,
  graph     TEXT NOT NULL,
  batch     INTEGER NOT NULL,
  context   INTEGER NOT NULL,
  device    TEXT NOT NULL,
  toolchain TEXT NOT NULL,
  generator TEXT NOT NULL,
  source    TEXT NOT NULL CHECK (source IN ('measured', 'predicted')),
  workload  TEXT NOT NULL,
  winner    INTEGER REFERENCES trials (id),
  winner_us REAL,
  floor_us  REAL,
  UNIQUE (graph, batch, context, device, toolchain, generator, source)
);
CREATE TABLE trials (
  id         INTEGER PRIMARY KEY,
  study      INTEGER NOT NULL REFERENCES studies (id),
  knobs      TEXT NOT NULL,
  verdict    TEXT NOT NULL,
  detail     TEXT NOT NULL,
  median_us  REAL CHECK ((verdict = 'ok') = (median_us IS NOT NULL)),
  samples_us TEXT NOT NULL,
  created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  UNIQUE (study, knobs)
);
CREATE INDEX trials_by_time ON trials (study, median_us);
)",
                                    R"(
CREATE TABLE new_studies (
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
INSERT INTO new_studies (id, graph, batch, context, device, toolchain, generator, source, workload, argument, winner,
                         winner_us, floor_us)
  SELECT id, graph, batch, context, device, toolchain, generator, source, workload, workload, winner, winner_us, floor_us
  FROM studies;
DROP TABLE studies;
ALTER TABLE new_studies RENAME TO studies;

ALTER TABLE trials ADD changes TEXT NOT NULL DEFAULT '{}';
ALTER TABLE trials ADD scaled_us REAL;
ALTER TABLE trials ADD incumbent_us REAL NOT NULL DEFAULT 0;
ALTER TABLE trials ADD predicted_us REAL NOT NULL DEFAULT 0;
ALTER TABLE trials ADD host TEXT NOT NULL DEFAULT '';
UPDATE trials SET changes = knobs, scaled_us = median_us;
DROP INDEX trials_by_time;
CREATE INDEX trials_by_time ON trials (study, scaled_us);
)"};

std::int64_t stored_version(sqlite::Connection& connection) {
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
  if (version > schema_version()) {
    throw InputError("{}: has schema version {} and this Megaloom reads up to {}; upgrade Megaloom", connection.path(),
                     version, schema_version());
  }
  return version;
}

}  // namespace

int schema_version() { return kMigrations.size(); }

void migrate(sqlite::Connection& connection, bool in_place) {
  if (stored_version(connection) == schema_version()) return;
  if (!in_place) connection.detach();
  connection.script("PRAGMA foreign_keys = OFF");  // a table that others refer to is rebuilt
  connection.transaction([&] {
    for (auto version = stored_version(connection); version < schema_version(); ++version) {
      connection.script(kMigrations.at(version));
    }
    connection.script(
        fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, schema_version()).c_str());
  });
  connection.script("PRAGMA foreign_keys = ON");
}

}  // namespace megaloom
