#include "workloads/requests.h"

#include "core/support/files.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

struct Requests : testing::Test {
  [[nodiscard]] std::filesystem::path file(const std::string& text) const {
    write_file(folder / "r", text);
    return folder / "r";
  }

  TemporaryFolder folder;
};

TEST_F(Requests, AreTheSameInEveryPublishedForm) {
  const std::vector<std::string> forms = {
      ("\xEF\xBB\xBF{\"prompt_tokens\": 5, \"output_tokens\": 2.0, \"arrival_s\": 11.5}\r\n\r\n"
       "{\"input_length\": 7, \"output_length\": 3, \"arrival_s\": 10}"),
      // Mooncake
      R"({"timestamp": 500, "input_length": 7, "output_length": 3, "hash_ids": [0, 1]}
         {"timestamp": 2000, "input_length": 5, "output_length": 2, "hash_ids": [0, 2]})",
      "timestamp,input_length,output_length,hash_ids\n0,7,3,\"[0, 1]\"\n1500,5,2,[0]\n",
      // Azure, 2023 and 2024
      "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-30 23:59:59.2500000,7,3\n2023-12-01 00:00:00.7500000,5,2\n",
      "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-10 00:00:00+00:00,7,3\n2024-05-10T02:00:01.5+02:00,5,2\n",
      // BurstGPT, with a failed request
      ("Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,ChatGPT,7,3,10,Conversation log\n"
       "6,GPT-4,9,0,9,API log\n6.5,GPT-4,5,2,7,API log\n"),
      "arrival_s,text,prompt_tokens,output_tokens\n0,\"input tokens, in\n{two} lines\",7,3\n1.5,,5,2\n",
      "Monday's traffic\n\"arrival_s\";\"prompt_tokens\";\"output_tokens\"\r0;7;3\r;;\r1,5;5;2\r"};
  for (const std::string& form : forms) {
    std::vector<std::tuple<int, int, double>> read;
    for (const RecordedRequest& request : read_requests(file(form)))
      read.emplace_back(request.prompt_tokens, request.output_tokens, request.arrival_seconds);
    EXPECT_EQ(read, (decltype(read){{7, 3, 0}, {5, 2, 1.5}})) << form;
  }
}

TEST_F(Requests, ThatCouldBeMisreadAreRefusedByLine) {
  const std::map<std::string, std::string> complaints = {
      {"\n{\"prompt_tokens\": 5}", "r:2: output_tokens is missing"},
      {R"({"timestamp": 3, "prompt_tokens": 5, "output_tokens": 1})", "r:1: timestamp has no unit"},
      {R"([{"prompt_tokens": 5, "output_tokens": 1}])", "r:1: is not JSON Lines"},
      {"{\"prompt_tokens\": 5, \"output_tokens\": 1}\n\"prompt_tokens\": 5, \"output_tokens\": 1}", "r:2: is not JSON"},
      {"TIMESTAMP,ContextTokens,GeneratedTokens\n01/02/2024 18:17,7,3", "r:2: timestamp '01/02/2024 18:17' is not"},
      {"arrival_s,prompt_tokens,output_tokens\n,7,3", "r:2: arrival_s is empty"},
      {"prompt_tokens,output_tokens\n1,024,3", "r:2: has more cells"},
      {"prompt_tokens;output_tokens\n1.024;3", "'1.024' is not a whole number"},
      {"arrival_s,prompt_tokens,output_tokens\n#REF!,7,3", "r:2: arrival_s: '#REF!' is not a number"},
      {"prompt_tokens,output_tokens,text\n7,3,\"a\n5,2,b", "a quote is never closed"},
      {"a,b\n1,2", "holds no request"}};
  for (const auto& complaint : complaints)
    EXPECT_TRUE(refuses(complaint.second, [&] { read_requests(file(complaint.first)); }));
}

TEST_F(Requests, PromptsAreOneSequenceToALine) {
  EXPECT_EQ(read_prompts(file("1,2, 010\r\n\r\n[4 5]\r\n6\t7,,\n")),
            (std::vector<std::vector<int>>{{1, 2, 10}, {4, 5}, {6, 7}}));
  for (const char* misleading : {"[[1, 2], [3]]", "[1, 2,\n3]"})
    EXPECT_TRUE(refuses("r:1: each line must hold one whole sequence", [&] { read_prompts(file(misleading)); }));
  EXPECT_TRUE(refuses("r:2: 'x' is not a whole number", [&] { read_prompts(file("1\n2 x")); }));
  EXPECT_TRUE(refuses("r:1: an id is missing", [&] { read_prompts(file("1,,3")); }));
  EXPECT_TRUE(refuses("holds no prompt", [&] { read_prompts(file("\n")); }));
}

}  // namespace
}  // namespace megaloom::test
