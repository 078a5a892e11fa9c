#pragma once

#include <nlohmann/json.hpp>

#include "core/support/files.h"
#include "db/database.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// Runs the built program on a tiny model, with a recording in place of the GPU. The space has 48 points.
struct Replayed : testing::Test {
  using Arguments = std::vector<std::string>;

  Replayed();

  /// Records the whole space again. The script is given a trial of 100 us to change.
  void record(const std::function<void(Trial&)>& script) const;
  /// The arguments of a tune over that space.
  [[nodiscard]] Arguments tune(const Arguments& more = {}) const;
  [[nodiscard]] std::vector<Trial> stored() const { return Database(database, Database::Mode::kRead).trials(1); }

  static nlohmann::json json_of(Arguments arguments);
  /// Under another program, such as `timeout`.
  static Finished run_under(Arguments wrapper, const Arguments& arguments);

  TemporaryFolder folder;
  std::string model = folder / "<b>it's | a=model.json";
  std::string database = folder / "100% it's.db";
  std::string recording = folder / "recording.db";
};

}  // namespace megaloom::test
