#include "runtime/files/checkpoint.h"

#include <deque>
#include <fstream>

#include "core/compile.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "tests/support/support.h"
#include "workloads/checkpoint/rules.h"
#include "workloads/checkpoint/safetensors.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/models/family.h"

namespace megaloom::test {
namespace {

namespace fs = std::filesystem;

/// A folder with the tiny model's config, and its tensors ready to be changed and saved.
struct Checkpoint : testing::Test {
  Checkpoint() {
    configure({});
    for (const Tensor& tensor : tiny_model().graph.tensors) {
      if (tensor.kind != TensorKind::kWeight) continue;
      std::vector<int64_t> shape;
      shape.reserve(tensor.shape.size());
      for (const Extent& extent : tensor.shape) shape.push_back(extent.size);
      put(tensor.name, "BF16", shape, 2, '\x3C');
    }
  }

  void put(const std::string& name, const char* type, const std::vector<int64_t>& shape, int64_t bytes, char fill) {
    for (const int64_t extent : shape) bytes *= extent;
    tensors[name] = {type, shape, std::as_bytes(std::span(storage.emplace_back(bytes, fill)))};
  }
  void configure(const Settings& changes) const { write_file(folder / "config.json", tiny_config(changes)); }
  Workload save_and_open() const {
    write_safetensors(folder / "model.safetensors", tensors);
    return open();
  }
  Workload open() const { return open_workload(folder / ""); }

  void save_shards() {
    std::map<std::string, TensorEntry> second;
    second.insert(tensors.extract(kHeadWeight));
    write_safetensors(folder / "a.safetensors", tensors);
    write_safetensors(folder / "b.safetensors", second);
    const std::string first =
        join(tensors, "", [](const auto& one) { return '"' + one.first + R"(": "a.safetensors",)"; });
    write_file(folder / "model.safetensors.index.json",
               R"({"weight_map": {)" + first + R"("lm_head.weight": "b.safetensors"}})");
  }

  static float first_value(const Workload& workload, const std::string& name) {
    float value = 0;
    workload.weights->read({.name = name}, 0, {&value, 1});
    return value;
  }

  TemporaryFolder folder;
  std::map<std::string, TensorEntry> tensors;
  std::deque<std::string> storage;
};

TEST_F(Checkpoint, WithoutWeightsGetsRandomOnesAndSaysSo) {
  write_safetensors(folder / "logits.safetensors", {{"logits.0", tensors.at(kHeadWeight)}});
  EXPECT_TRUE(contains(open().notices.at(0), "random"));
  EXPECT_TRUE(save_and_open().notices.empty());
}

TEST_F(Checkpoint, TrustsEachTensorsOwnTypeAndSaysWhatIsConverted) {
  put("model.norm.weight", "F16", {128}, 2, '\x3C');
  const Workload workload = save_and_open();
  EXPECT_TRUE(contains(workload.notices.at(0), "float16 weights are converted"));
  EXPECT_EQ(first_value(workload, "model.norm.weight"), 1.05859375F);
  EXPECT_EQ(first_value(workload, kHeadWeight), from_bf16(0x3C3C));
}

TEST_F(Checkpoint, SlicesFusedExpertsAndNamesThemAsStored) {
  configure({{"model_type", R"("mixtral")"}, {"num_local_experts", "2"}});
  std::erase_if(tensors, [](const auto& tensor) { return tensor.first.find(".mlp.") != std::string::npos; });
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    put(layer + "block_sparse_moe.gate.weight", "BF16", {2, 128}, 2, '\x3C');
    put(layer + "mlp.experts.down_proj", "BF16", {2, 128, 256}, 2, '\x3C');
    put(layer + "mlp.experts.gate_up_proj", "BF16", {2, 512, 128}, 2, '\x3C');
    storage.back()[3 * 256 * 128 * 2 + 1] = '\x3D';
  }
  EXPECT_EQ(first_value(save_and_open(), "model.layers.1.mlp.experts.1.up_proj.weight"), from_bf16(0x3D3C));
  write_file(folder / "graph.json", graph_file_text(open()));
  EXPECT_EQ(first_value(open_workload(folder / "graph.json"), "model.layers.0.mlp.gate.weight"), from_bf16(0x3C3C));
  put("model.layers.1.mlp.experts.down_proj", "BF16", {3, 128, 256}, 2, '\x3C');
  EXPECT_TRUE(refuses("uses the last experts of model.layers.1.mlp.experts.down_proj", [&] { save_and_open(); }));
  put("model.layers.1.mlp.experts.down_proj", "BF16", {2, 256, 128}, 2, '\x3C');
  EXPECT_TRUE(
      refuses("expert 0 of model.layers.1.mlp.experts.down_proj has shape [256, 128]", [&] { save_and_open(); }));
  put("model.layers.1.mlp.experts.down_proj", "BF16", {128}, 2, '\x3C');
  EXPECT_TRUE(refuses("is not [experts, rows, columns]", [&] { save_and_open(); }));
}

TEST_F(Checkpoint, TiedMayHoldTheEmbeddingTheHeadOrBoth) {
  configure({{"tie_word_embeddings", "true"}});
  const auto both = tensors;
  for (const char* left_out : {"", kHeadWeight, kEmbeddingWeight}) {
    tensors = both;
    tensors.erase(left_out);
    const Workload workload = save_and_open();
    EXPECT_TRUE(workload.config.tied);
    EXPECT_EQ(first_value(workload, kEmbeddingWeight), from_bf16(0x3C3C));
  }
  tensors = both;
  put(kHeadWeight, "BF16", {200, 128}, 2, '\x3D');
  EXPECT_FALSE(save_and_open().config.tied) << "two different matrices are not one";
}

TEST_F(Checkpoint, UntiedNeedsAHead) {
  tensors.erase(kHeadWeight);
  EXPECT_TRUE(refuses("lack lm_head.weight", [&] { save_and_open(); }));
}

TEST_F(Checkpoint, RefusesMismatchedUnusedAndQuantizedTensors) {
  put("model.layers.0.self_attn.rotary_emb.inv_freq", "F32", {16}, 4, 0);
  EXPECT_TRUE(save_and_open().notices.empty());
  put("model.layers.0.self_attn.q_proj.bias", "BF16", {128}, 2, 0);
  EXPECT_TRUE(refuses("nothing in this model uses model.layers.0.self_attn.q_proj.bias", [&] { save_and_open(); }));
  put("model.norm.weight", "BF16", {128}, 4, 0);
  EXPECT_TRUE(refuses("holds 512 bytes and its shape needs 256", [&] { save_and_open(); }));
  put("model.norm.weight", "BF16", {64}, 2, 0);
  EXPECT_TRUE(refuses("has shape [64] and config.json implies [128]", [&] { save_and_open(); }));
  put(kHeadWeight, "F8_E4M3", {200, 128}, 1, 0);
  EXPECT_TRUE(
      refuses("F8_E4M3, so it is quantized, and the weights lack lm_head.weight_scale", [&] { save_and_open(); }));
  write_file(folder / "hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A8_AWQ"}})");
  EXPECT_TRUE(refuses(R"(hf_quant_config.json: quantization.quant_algo is "W4A8_AWQ")", [&] { open(); }));
}

TEST_F(Checkpoint, FitsKernelsThatWereBuiltFromItsConfigAlone) {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  configure({{"quantization_config", R"({"quant_method": "modelopt", "quant_algo": "FP8"})"}});
  const Workload unloaded = open();
  put(name, "F8_E4M3", {256, 128}, 1, 0);
  put(name + "_scale", "F32", {}, 4, '\x3C');
  save_and_open();
  const auto check = [&](const abi::WeightFormat& format) {
    const std::vector<Manifest::Weight> needed = {{.name = name, .shape = {256, 128}, .place = {.format = format}}};
    runtime::Checkpoint::open(folder / "", {.allows_unused = true}).check(needed);
  };
  EXPECT_NO_THROW(check(unloaded.graph[unloaded.graph.find(name)].format));
  EXPECT_TRUE(refuses("is fp8(allxall), and the kernels take it as bf16", [&] { check({}); }));
}

TEST_F(Checkpoint, StaysPlainWhereItWouldPackBadly) {
  const std::string name = "model.layers.0.mlp.down_proj.weight";
  put(name, "BF16", {128, 256}, 2, '\x3C');
  for (std::size_t at = 0; at < storage.back().size(); at += 4) storage.back().replace(at, 2, 2, 0);
  const Graph graph = compile(save_and_open().graph, {{"packing", "lossless"}}, {}).graph;
  EXPECT_TRUE(graph[graph.find(name)].format.is_plain());
  EXPECT_EQ(graph[graph.find("model.layers.1.mlp.down_proj.weight")].format.element, abi::Element::kLossless);
}

TEST_F(Checkpoint, FollowsTheIndexAndIgnoresOtherFiles) {
  save_shards();
  write_file(folder / "consolidated.safetensors", "anything");
  EXPECT_FALSE(open().has_random_weights);
  fs::remove(folder / "b.safetensors");
  EXPECT_TRUE(refuses("b.safetensors: this shard of the index is missing", [&] { open(); }));
  fs::remove(folder / "model.safetensors.index.json");
  EXPECT_TRUE(refuses("model.safetensors.index.json is missing", [&] { open(); }));
}

TEST_F(Checkpoint, EachBrokenDownloadHasItsOwnMessage) {
  const fs::path file = folder / "model.safetensors";
  for (const int size : {100000, 100, 3, 0}) {
    save_and_open();
    fs::resize_file(file, size);
    EXPECT_TRUE(refuses("cut off", [&] { open(); })) << size;
  }
  write_file(file, "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
  EXPECT_TRUE(refuses("Git LFS pointer", [&] { open(); }));
  write_file(file, "<html>Not found</html>");
  EXPECT_TRUE(refuses("not a safetensors file", [&] { open(); }));
  fs::rename(file, folder / "pytorch_model.bin");
  EXPECT_TRUE(refuses("only in .bin files", [&] { open(); }));
}

TEST_F(Checkpoint, DataMayBeUnalignedAndPastFourGigabytes) {
  constexpr int64_t kFar = (int64_t{5} << 30) + 1;
  const std::string header =
      fmt::format(R"({{"far": {{"dtype": "F32", "shape": [1], "data_offsets": [{}, {}]}}}})", kFar, kFar + 4);
  {
    const std::uint64_t size = header.size();
    std::ofstream file(folder / "sparse", std::ios::binary);
    file.write(reinterpret_cast<const char*>(&size), sizeof size) << header;
    file.seekp(kFar, std::ios::cur) << "abcd";
  }
  const SafetensorsFile file(folder / "sparse");
  EXPECT_EQ(std::string(reinterpret_cast<const char*>(file.tensors().at("far").bytes.data()), 4), "abcd");
}

TEST_F(Checkpoint, GenerationConfigNamesTheStopTokens) {
  configure({{"eos_token_id", "2"}});
  EXPECT_EQ(open().config.stop_tokens, std::vector{2});
  write_file(folder / "generation_config.json", R"({"eos_token_id": [5, 7]})");
  EXPECT_EQ(open().config.stop_tokens, (std::vector{5, 7}));
}

TEST_F(Checkpoint, TheRepetitionPenaltyIsConfigsOnlyWithoutAGenerationConfig) {
  configure({{"repetition_penalty", "1.5"}});
  EXPECT_EQ(open().config.repetition_penalty, 1.5F);
  write_file(folder / "generation_config.json", "{}");
  EXPECT_EQ(open().config.repetition_penalty, 1);
  write_file(folder / "generation_config.json", R"({"repetition_penalty": 1.05})");
  write_file(folder / "graph.json", graph_file_text(open()));
  EXPECT_EQ(open_workload(folder / "graph.json").config.repetition_penalty, 1.05F);
}

TEST_F(Checkpoint, DecodingThatWeLackStopsOnlyGeneration) {
  write_file(folder / "generation_config.json", R"({"num_beams": 1, "suppress_tokens": [], "do_sample": true})");
  EXPECT_NO_THROW(open().check_generation());
  write_file(folder / "generation_config.json", R"({"no_repeat_ngram_size": 3})");
  const Workload workload = open();
  EXPECT_TRUE(refuses("generation_config.json: no_repeat_ngram_size is 3", [&] { workload.check_generation(); }));
}

TEST_F(Checkpoint, InTheCallersMemoryIsCheckedAndLeftAlone) {
  const Workload tied = tiny_model({{"tie_word_embeddings", "true"}});
  const std::vector<Manifest::Weight> needed = {{.name = kEmbeddingWeight, .shape = {200, 128}}};
  const std::span<const std::byte> embedding = tensors.at(kEmbeddingWeight).bytes;
  runtime::Checkpoint checkpoint(checkpoint_rules(tied));
  checkpoint.add({{"BF16", {200, 128}, embedding}, "embed_tokens.weight", "", true});
  checkpoint.add({{"BF16", {200, 128}, embedding}, kHeadWeight, "", true});
  checkpoint.check(needed);
  EXPECT_TRUE(checkpoint.provider().find(kEmbeddingWeight).is_on_device);
  checkpoint.provider().release(embedding);
  EXPECT_EQ(embedding[embedding.size() / 2], std::byte{0x3C});
  checkpoint.add({{"BF16", {200, 128}, tensors.at(kHeadWeight).bytes}, kHeadWeight, "", true});
  EXPECT_TRUE(refuses("they are different tensors", [&] { checkpoint.check(needed); }));
}

TEST_F(Checkpoint, OfACutModelMayHoldMoreLayersOrFewer) {
  const CheckpointRules rules = checkpoint_rules(save_and_open().cut(1));
  EXPECT_NO_THROW(runtime::Checkpoint::open(folder / "", rules).check({}));
  configure({{"num_hidden_layers", "1"}});
  EXPECT_NO_THROW(runtime::check_config(folder / "", rules));
}

TEST_F(Checkpoint, IsFoundInTheHubCacheByItsId) {
  const fs::path repository = folder / "models--owner--tiny";
  for (const char* name : {"refs", "snapshots/old", "snapshots/new"}) make_folder(repository / name);
  write_file(repository / "refs/main", "new\n");
  write_file(repository / "snapshots/new/config.json", tiny_config());
  setenv("MEGALOOM_TEST_CACHE", (folder / "").c_str(), 1);
  setenv("HF_HUB_CACHE", "${MEGALOOM_TEST_CACHE}/.", 1);
  EXPECT_TRUE(refuses("has no weights", [] { open_workload("owner/tiny"); }));
  write_safetensors(repository / "snapshots/new/model.safetensors", tensors);
  EXPECT_EQ(open_workload("owner/tiny").config.hidden, 128);
  EXPECT_TRUE(refuses("the presets are smollm2-135m", [] { open_workload("owner/other"); }));
  unsetenv("HF_HUB_CACHE");
}

}  // namespace
}  // namespace megaloom::test
