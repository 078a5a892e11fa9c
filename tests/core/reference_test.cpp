#include "core/reference/reference.h"

#include <cstring>

#include "tests/support/support.h"
#include "validate/checker.h"
#include "workloads/checkpoint/safetensors.h"

namespace megaloom::test {
namespace {

// tests/oracle/make_fixtures.py wrote these checkpoints, with transformers' logits for the tokens 7 x position % 32.
TEST(Reference, AgreesWithTransformers) {
  int models = 0;
  for (const auto& folder : std::filesystem::directory_iterator(fixture("models"))) {
    const Workload workload = open_workload(folder.path());
    const SafetensorsFile file(folder.path() / "expected.safetensors");
    const TensorEntry& logits = file.tensors().at("logits");
    Reference reference(workload.graph, *workload.weights);
    for (int position = 0; position < logits.shape[0]; ++position) {
      reference.step(std::vector<Row>{{0, position, 7 * position % 32}});
      std::vector<float> expected(logits.shape[1]);
      std::memcpy(expected.data(), &logits.bytes[position * expected.size() * 4], expected.size() * 4);
      ASSERT_LT(relative_error(reference.logits(0), expected), 2e-5) << folder << " at " << position;
    }
    ++models;
  }
  EXPECT_GE(models, 6);
}

}  // namespace
}  // namespace megaloom::test
