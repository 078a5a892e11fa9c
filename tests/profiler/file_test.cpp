#include "profiler/trace/file.h"

#include <nlohmann/json.hpp>
#include <random>

#include "core/support/files.h"
#include "profiler/trace/analysis.h"
#include "profiler/trace/export.h"
#include "profiler/trace/trace.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

using trace::Trace;

struct TraceFile : testing::Test {
  std::string bytes_of(const Trace& trace) const {
    trace::save(trace, folder / "saved");
    return read_file(folder / "saved").value_or("");
  }
  Trace load(const std::string& bytes) const {
    write_file(folder / "given", bytes);
    return trace::load(folder / "given");
  }

  TemporaryFolder folder;
  Trace original = predicted_trace({}, 6);
};

TEST_F(TraceFile, HoldsEverything) {
  original.activities = {{"copies", "4 B", 5, 9}};
  original.counters = {{"l2_hit_percent", 12.5}};
  const std::string bytes = bytes_of(original);
  const Trace loaded = load(bytes);
  EXPECT_TRUE(loaded.spans == original.spans);
  EXPECT_EQ(loaded.knobs, original.knobs);
  EXPECT_EQ(trace::to_perfetto(loaded), trace::to_perfetto(original));
  EXPECT_EQ(loaded.counters, original.counters);
  EXPECT_LT(bytes.size(), original.spans.size() * sizeof(trace::Span) / 3);
}

TEST_F(TraceFile, ThatIsCutOffCorruptOrNewerIsRefused) {
  const std::string bytes = bytes_of(original);
  for (const std::size_t size : {0UL, 5UL, 18UL, 20UL, 100UL, bytes.size() / 2, bytes.size() - 1}) {
    EXPECT_TRUE(refuses("cut off", [&] { load(bytes.substr(0, size)); })) << size;
  }
  for (std::size_t at = 30; at < bytes.size(); at += bytes.size() / 40) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(~damaged[at]);
    // A few bytes of a compressed stream decide nothing.
    EXPECT_TRUE(refuses("the trace is c", [&] { load(damaged); }) || bytes_of(load(damaged)) == bytes) << at;
  }
  for (const int version : {1, 99}) {
    std::string other = bytes;
    other[16] = static_cast<char>(version);
    EXPECT_TRUE(refuses(fmt::format("has trace format {} ", version), [&] { load(other); }));
  }
  EXPECT_TRUE(refuses("not a Megaloom trace", [&] { load("{\"traceEvents\": []}"); }));
}

// A file can have a right checksum and wrong contents.
TEST_F(TraceFile, WithNonsenseInsideIsRefusedOrHarmless) {
  const Trace sound = predicted_trace();
  std::mt19937 random(0);
  int refused = 0;
  for (int attempt = 0; attempt < 300; ++attempt) {
    Trace trace = sound;
    const std::array arrays = {
        std::as_writable_bytes(std::span(trace.spans)), std::as_writable_bytes(std::span(trace.tasks)),
        std::as_writable_bytes(std::span(trace.links)), std::as_writable_bytes(std::span(trace.steps))};
    const std::span<std::byte> victim = arrays.at(attempt % 4);
    victim[random() % victim.size()] = static_cast<std::byte>(random());
    if (trace::find_contradiction(trace)) {
      ++refused;
    } else {
      EXPECT_GT(trace::analyze(trace).span_us, 0);
    }
  }
  EXPECT_GT(refused, 100);
  original.spans[3].worker = 5000;
  EXPECT_TRUE(refuses("span 3 is impossible", [&] { load(bytes_of(original)); }));
}

TEST_F(TraceFile, OfTheReleasedFormatOpens) {
  const Trace trace = trace::load(fixture("formats/v2.trace"));
  EXPECT_EQ(trace.provenance.source, Source::kPredicted);
  EXPECT_FALSE(trace.provenance.argument.empty());
  EXPECT_EQ(trace.provenance.precision, Precision());
  EXPECT_FALSE(trace.event_tensors[0].waiters.empty());
  EXPECT_EQ(trace.spans.size(), trace.tasks.size());
  EXPECT_EQ(trace.task_name(0), "embed(0,0)");
  EXPECT_FALSE(trace::load(fixture("measured.trace")).activities.empty());
}

TEST(Perfetto, HasNoOverlapOnATrackAndEveryArrowEndsInASlice) {
  const nlohmann::json all = nlohmann::json::parse(trace::to_perfetto(trace::load(fixture("measured.trace"))));
  const auto ns = [](const nlohmann::json& time) { return std::llround(time.get<double>() * 1e3); };
  std::map<int, std::map<int64_t, int64_t>> slices;
  for (const nlohmann::json& event : all["traceEvents"]) {
    if (event["ph"] != "X") continue;
    ASSERT_TRUE(slices[event["tid"]].emplace(ns(event["ts"]), ns(event["ts"]) + ns(event["dur"])).second);
  }
  EXPECT_GT(slices.size(), 2 * 132);
  for (const auto& [track, of_track] : slices) {
    int64_t free_from = 0;
    for (const auto& [start, end] : of_track) ASSERT_GE(start, std::exchange(free_from, end)) << "track " << track;
  }
  int ends = 0;
  for (const nlohmann::json& event : all["traceEvents"]) {
    if (event["ph"] != "s" && event["ph"] != "f") continue;
    ASSERT_LT(ns(event["ts"]), std::prev(slices.at(event["tid"]).upper_bound(ns(event["ts"])))->second);
    ++ends;
  }
  EXPECT_GT(ends, 500);
}

TEST(Export, KeepsNamesAsText) {
  const std::string name = "=SUM(1,\"2\")\n\\";
  Trace trace = predicted_trace();
  trace.operators[0].name = trace.operators[0].role = name;
  EXPECT_TRUE(contains(trace::to_csv(trace), ",\"'=SUM(1,\"\"2\"\")\n\\\","));
  const nlohmann::json events = nlohmann::json::parse(trace::to_perfetto(trace))["traceEvents"];
  EXPECT_TRUE(std::ranges::any_of(events, [&](const nlohmann::json& event) { return event["name"] == name; }));
  for (const std::string formula : {"+1", "-1", "@A", " \t=1"})
    EXPECT_EQ(trace::csv_text(formula), "\"'" + formula + '"');
  EXPECT_EQ(trace::csv_text("a,b"), "\"a,b\"");
}

}  // namespace
}  // namespace megaloom::test
