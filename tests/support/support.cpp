#include "tests/support/support.h"

#include "core/support/text.h"

namespace megaloom::test {

std::filesystem::path binary_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::filesystem::path fixture(const std::string& name) { return std::filesystem::path(MEGALOOM_FIXTURES) / name; }

std::string tiny_config(const Settings& changes) {
  Settings settings = changes;
  settings.insert({{"model_type", R"("llama")"},
                   {"vocab_size", "200"},
                   {"hidden_size", "128"},
                   {"intermediate_size", "256"},
                   {"num_hidden_layers", "2"},
                   {"num_attention_heads", "4"},
                   {"num_key_value_heads", "2"},
                   {"max_position_embeddings", "4096"}});
  std::erase_if(settings, [](const auto& setting) { return setting.second.empty(); });
  return "{" + join(settings, ",\n", [](const auto& one) { return '"' + one.first + "\": " + one.second; }) + "}";
}

Workload tiny_model(const Settings& changes) { return workload_from_config("tiny", tiny_config(changes)); }

Settings with_experts(Settings changes) {
  changes.insert({{"model_type", R"("qwen3_moe")"},
                  {"num_experts", "8"},
                  {"num_experts_per_tok", "2"},
                  {"moe_intermediate_size", "48"}});
  return changes;
}

testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess() << "'" << part << "' is in: " << text;
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

testing::AssertionResult fails(Failure kind, const std::string& part, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.failure() == kind) return contains(error.what(), part);
    return testing::AssertionFailure() << "another kind of error: " << error.what();
  }
  return testing::AssertionFailure() << "no error; expected: " << part;
}

Finished run_megaloom(std::vector<std::string> arguments) {
  const auto first = std::ranges::find_if(arguments, [](const auto& word) { return word.find('=') == word.npos; });
  arguments.insert(first, binary_folder() / "megaloom");
  arguments.insert(arguments.begin(), "env");
  return run_process(arguments).value_or(Finished{-1});
}

}  // namespace megaloom::test
