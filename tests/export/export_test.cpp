#include "core/support/folder.h"
#include "core/support/text.h"
#include "export/bundle.h"
#include "tests/support/recordings.h"
#include "tuner/tune.h"

namespace megaloom::test {
namespace {

FileTree tree_of(const std::filesystem::path& root) {
  FileTree files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(root)] = read_file(entry).value_or("");
  }
  return files;
}

struct Exporting : Replayed {
  [[nodiscard]] Arguments command(const char* name, const Arguments& more = {}) const {
    Arguments all = {"export", model, "--chunk", "1", "--target", "h100", "-o", folder / name};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  void store_winner(Source source, int batch, int context, const Knobs& knobs,
                    const std::string& generator = current_generator()) const {
    Database file(database);
    Study key = study_of(tiny_model(), {.batch = batch, .context = context},
                         {.source = source, .device = "NVIDIA H200", .workers = 132}, knobs);
    key.generator = generator;
    const StudyId study = file.open_study(key, {}).id;
    file.add(study, {{knobs, Verdict::kOk, "", {42}}});  // as if they had been the defaults then
    file.set_winner(study, {knobs, 42}, {}, true);
  }

  [[nodiscard]] Buckets winners(const char* device = "") const {
    Database file(database, Database::Mode::kRead);
    return winning_buckets(tiny_model(), file, {device, 132}, 512);
  }
};

TEST_F(Exporting, GivesTheSameBytesTwiceWithNoPathOfThisMachine) {
  const Finished first = run_megaloom(command("first"));
  EXPECT_TRUE(contains(first.output, "us predicted  no"));
  EXPECT_TRUE(contains(first.errors, "1 of 1 kernels have not run on a GPU"));
  Arguments cold = command("deep/second/");
  cold.insert(cold.begin(), "MEGALOOM_CACHE=" + (folder / "cache").string());
  const nlohmann::json manifest = json_of(cold);
  const FileTree files = tree_of(folder / "first");
  EXPECT_TRUE(files == tree_of(folder / "deep/second"));
  for (const auto& [name, contents] : files) {
    for (const std::filesystem::path& path :
         {folder / "", binary_folder().parent_path(), fixture("").parent_path().parent_path()}) {
      EXPECT_EQ(contents.find(path), std::string::npos) << name << " holds " << path;
    }
    EXPECT_TRUE(name == "manifest.json" || manifest["sha256"][name] == sha256(contents)) << name;
  }
  EXPECT_EQ(manifest["prefix"], "b_it_s_a_model");
  EXPECT_EQ(manifest["buckets"][0]["source"], "predicted");
  EXPECT_EQ(manifest["buckets"][0]["ran_on_gpu"], false);
  EXPECT_EQ(sha256("abc").substr(0, 16), "ba7816bf8f01cfea");
}

TEST_F(Exporting, StatesItsPrecision) {
  const nlohmann::json described = json_of(command("narrow", {"--quantize", "fp8", "--kv-cache", "fp8"}))["model"];
  EXPECT_EQ(described["quantize"], "fp8");
  EXPECT_EQ(described["kv_cache"], "fp8");
  const std::string readme = read_file(folder / "narrow/README.md").value_or("");
  EXPECT_TRUE(contains(readme, "rounded to fp8 as they are loaded.\nThe KV cache holds fp8.\n"));
  EXPECT_FALSE(contains(readme, "@"));
}

TEST_F(Exporting, KeepsSomeonesFiles) {
  write_folder(folder / "taken", {{"NOTES.md", "mine"}, {"src/own.cpp", "mine"}, {".git/HEAD", "mine"}}, false);
  const FileTree before = tree_of(folder / "taken");
  const Finished refused = run_megaloom(command("taken"));
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_TRUE(contains(refused.errors, "--force"));
  EXPECT_EQ(run_megaloom(command("", {"--force"})).exit_code, 2);
  EXPECT_EQ(run_under({"prlimit", "--fsize=20000"}, command("taken", {"--force"})).exit_code == 0, false);
  EXPECT_TRUE(tree_of(folder / "taken") == before);

  for (const char* prefix : {"earlier", "later"}) json_of(command("taken", {"--force", "--prefix", prefix}));
  const FileTree after = tree_of(folder / "taken");
  EXPECT_TRUE(after.at("src/own.cpp") == "mine" && after.at(".git/HEAD") == "mine" && after.at("NOTES.md") == "mine");
  EXPECT_TRUE(after.contains("include/later/api.h") && !std::filesystem::exists(folder / "taken/include/earlier"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 2) << "a draft was left";
}

TEST_F(Exporting, TakesTheMeasuredWinnersAndFillsTheSizesBetween) {
  store_winner(Source::kMeasured, 1, 1024, {{"page_kb", "32"}});
  store_winner(Source::kMeasured, 1, 128, {{"qkv.placement", "spread"}});
  store_winner(Source::kMeasured, 6, 128, {{"ring_pages", "5"}}, "an older one");
  store_winner(Source::kPredicted, 1, 4096, {{"ring_pages", "4"}});
  const Buckets buckets = winners();
  std::vector<int> tokens(buckets.all.size());
  std::ranges::transform(buckets.all, tokens.begin(), [](const Bucket& bucket) { return bucket.plan.target.batch; });
  EXPECT_EQ(tokens, (std::vector{1, 6, 64, 128, 256, 512}));
  EXPECT_EQ(buckets.max_sequences, 6);
  EXPECT_EQ(buckets.all[0].plan.changed_knobs(), (Knobs{{"page_kb", "32"}}));
  EXPECT_EQ(std::tie(buckets.all[0].source, buckets.all[0].median_us, buckets.all[0].ran_on_gpu),
            std::tuple(Source::kMeasured, 42, true));
  for (const int other : {1, 2})
    EXPECT_TRUE(buckets.all[other].source == Source::kPredicted && !buckets.all[other].ran_on_gpu);
  EXPECT_EQ(buckets.notices.size(), 2U);

  for (const char* other : {"H100", "H20", "NVIDIA H20", "NVIDIA H200 NVL"})
    EXPECT_TRUE(refuses("has no winner", [&] { static_cast<void>(winners(other)); })) << other;
  EXPECT_EQ(winners("H200").card, "NVIDIA H200");
  store_winner(Source::kMeasured, 2, 128, {{"kv_page", "16"}});
  EXPECT_TRUE(refuses("kv_page", [&] { static_cast<void>(winners()); }));
}

TEST_F(Exporting, TakesTheWinnersOfTheRanksThatWereAskedFor) {
  const Knobs shared = {{"devices", "0,0"}};
  store_winner(Source::kMeasured, 2, 128, {{"page_kb", "32"}});
  const Finished untuned = run_megaloom({"export", model, "--db", database, "--devices", "0,0", "-o", folder / "out"});
  EXPECT_TRUE(contains(untuned.errors, "with devices=0,0"));

  store_winner(Source::kMeasured, 2, 128, {{"devices", "0,0"}, {"qkv.placement", "spread"}});
  Database file(database, Database::Mode::kRead);
  const Buckets buckets = winning_buckets(tiny_model(), file, {.pinned = shared}, 16);
  std::vector<Knobs> knobs(buckets.all.size());
  std::ranges::transform(buckets.all, knobs.begin(), [](const Bucket& bucket) { return bucket.plan.changed_knobs(); });
  EXPECT_EQ(knobs, (std::vector<Knobs>{shared, {{"devices", "0,0"}, {"qkv.placement", "spread"}}, shared}));
}

TEST_F(Exporting, RefusesWhatItCannotDo) {
  for (const Arguments& bad : {Arguments{"--prefix", "a-b"},
                               {"--prefix", "9x"},
                               {"--batch", "129"},
                               {"--batch", "1,2"},
                               {"--db", database},
                               {"--tp", "3"},
                               {"--set", "page_kb=5"}}) {
    EXPECT_EQ(run_megaloom(command("out", bad)).exit_code, 2) << bad[0];
  }

  EXPECT_FALSE(std::filesystem::exists(folder / "out"));
}

}  // namespace
}  // namespace megaloom::test
