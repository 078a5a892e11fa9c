#include "runtime/cublas_products.h"

#include <bit>
#include <random>

#include "core/support/error.h"
#include "runtime/toolkit_library.h"

namespace megaloom {
namespace {

/// The few entry points that we call are declared here, so that building needs no cuBLAS.
class Cublas {
 public:
  explicit Cublas(launcher::CudaDevice& device) : library_("cublas"), workspace_(device, std::size_t{32} << 20) {
    call("cublasCreate_v2", &handle_);
    call("cublasSetStream_v2", handle_, device.stream());
    call("cublasSetWorkspace_v2", handle_, workspace_.as<void>(), workspace_.bytes());
  }
  ~Cublas() { destroy_(handle_); }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;

  /// output[tokens, rows] = input[tokens, columns] x weight[rows, columns]^T
  void multiply(const void* weight, int rows, int columns, const void* input, int tokens, void* output) const {
    constexpr int kAsIs = 0;
    constexpr int kTransposed = 1;
    constexpr int kBf16 = 14;
    constexpr int kComputeF32 = 68;
    constexpr int kDefaultAlgorithm = -1;
    const float one = 1;
    const float zero = 0;
    call("cublasGemmEx", handle_, kTransposed, kAsIs, rows, tokens, columns, &one, weight, kBf16, columns, input, kBf16,
         columns, &zero, output, kBf16, rows, kComputeF32, kDefaultAlgorithm);
  }

 private:
  template <class... Args>
  void call(const char* function, Args... args) const {
    const int status = library_.find<int(Args...)>(function)(args...);
    if (status != 0) throw EnvironmentError("{} failed with status {}", function, status);
  }

  ToolkitLibrary library_;
  int (*destroy_)(void*) = library_.find<int(void*)>("cublasDestroy_v2");
  launcher::Buffer workspace_;
  void* handle_ = nullptr;
};

/// Bfloat16 values like a layer's inputs. On constant ones a card draws less power, and so runs at a higher clock.
std::vector<std::uint16_t> noise(int64_t count) {
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<std::uint16_t> values(count);
  for (std::uint16_t& value : values) value = std::bit_cast<std::uint32_t>(uniform(random)) >> 16;
  return values;
}

}  // namespace

std::function<void()> record_cublas_products(launcher::CudaDevice& device, const Plan& plan,
                                             const launcher::Weights& weights) {
  struct Product {
    int64_t offset;
    int rows;
    int columns;
    int tokens;
  };
  std::vector<Product> products;
  int widest = 0;
  for (const TaskGrid& grid : plan.grids) {
    for (const Access& access : grid.accesses) {
      const Tensor& weight = plan.graph.tensors[access.tensor];
      if (access.mode != AccessMode::kStream || weight.kind != TensorKind::kWeight) continue;
      const auto padded = [&](int dim) { return static_cast<int>(round_up(weight.shape[dim].size, kFragment)); };
      const std::vector<int> loads = grid.has_blocks() ? plan.loads(grid.grouping) : std::vector{plan.target.batch};
      const int rows = padded(0) / static_cast<int>(loads.size());
      int64_t offset = plan.memory.tensors[access.tensor].offset;
      for (const int tokens : loads) {
        if (tokens > 0) products.push_back({offset, rows, padded(1), tokens});
        offset += int64_t{2} * rows * padded(1);
      }
      widest = std::max({widest, rows, padded(1)});
    }
  }

  if (plan.ranks.count() > 1) throw EnvironmentError("it does not run ranks");
  if (products.empty()) throw EnvironmentError("the graph has no product with a weight");
  const auto cublas = std::make_shared<Cublas>(device);
  const int64_t half = int64_t{2} * widest * plan.target.batch;
  const auto activations = std::make_shared<launcher::Buffer>(device, 2 * half);
  device.upload(activations->address(), std::as_bytes(std::span<const std::uint16_t>(noise(half / 2))));
  const auto multiply_all = [&] {
    for (const auto& [offset, rows, columns, tokens] : products) {
      cublas->multiply(weights.buffer().as<void>(offset), rows, columns, activations->as<void>(), tokens,
                       activations->as<void>(half));
    }
  };
  multiply_all();  // its kernels must be loaded before a capture
  return [cublas, activations, graph = device.record(multiply_all)] { graph(); };
}

}  // namespace megaloom
