// Fails unless opening a database and finding the best of its 100,000 trials takes under 100 ms.

#include <fmt/core.h>

#include <chrono>
#include <random>

#include "core/support/files.h"
#include "db/database.h"

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace megaloom;
  const TemporaryFolder folder;
  std::mt19937 random(0);
  std::vector<Trial> trials(100'000);
  for (Trial& trial : trials) {
    const Knobs knobs = {{"point", std::to_string(&trial - trials.data())}, {"others", std::string(600, 'x')}};
    trial = {knobs, Verdict::kOk, "", std::vector(20, 600 + static_cast<double>(random() % 100'000) / 1e3)};
  }
  trials[54'321].samples_us = {599};
  {
    Database database(folder / "db");
    database.add(database.open_study({}, {}).id, trials);
  }
  const auto start = std::chrono::steady_clock::now();
  const Trial best = Database(folder / "db", Database::Mode::kRead).best(1, 1).at(0);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  fmt::print("the best of {} trials: {:.2f} ms\n", trials.size(), time.count());
  return best.knobs.at("point") == "54321" && time.count() < 100 ? 0 : 1;
}
