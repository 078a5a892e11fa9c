#include "profiler/measure/cublas_products.h"

#include <bit>
#include <deque>
#include <optional>
#include <random>

#include "core/support/error.h"
#include "profiler/capture/await_gpus.h"
#include "profiler/measure/library_calls.h"

namespace megaloom {
namespace {

/// The few entry points that we call are declared here, so that building needs no cuBLAS.
class Cublas {
 public:
  explicit Cublas(runtime::CudaDevice& device)
      : device_(device), library_("cublas"), workspace_(device, std::size_t{32} << 20) {
    call("cublasCreate_v2", &handle_);
    call("cublasSetStream_v2", handle_, device.stream());
    call("cublasSetWorkspace_v2", handle_, workspace_.as<void>(), workspace_.bytes());
  }
  ~Cublas() {
    const runtime::CudaDevice::Entered entered(device_);
    destroy_(handle_);
  }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;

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
    const runtime::CudaDevice::Entered entered(device_);
    const int status = library_.find<int(Args...)>(function)(args...);
    if (status != 0) throw EnvironmentError("{} failed with status {}", function, status);
  }

  runtime::CudaDevice& device_;
  ToolkitLibrary library_;
  int (*destroy_)(void*) = library_.find<int(void*)>("cublasDestroy_v2");
  runtime::Buffer workspace_;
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

/// The most that any call reads or writes of activations.
int64_t largest_operand(const std::vector<LibraryCall>& calls, const Plan& plan) {
  int64_t bytes = 0;
  for (const LibraryCall& call : calls) {
    if (const auto* product = std::get_if<LibraryProduct>(&call)) {
      bytes = std::max(bytes, int64_t{2} * std::max(product->rows, product->columns) * plan.target.batch);
    } else {
      const auto& [kind, type, count] = std::get<Nccl::Exchange>(call);
      const int shares = kind == Collective::Kind::kAllReduce ? 1 : plan.ranks.count();
      bytes = std::max(bytes, static_cast<int64_t>(count) * shares * size_of(type));
    }
  }
  return round_up(bytes, 256);
}

class LibraryStep {
 public:
  LibraryStep(std::span<const RankOnGpu> ranks, const Plan& plan) : calls_(library_calls(plan)) {
    if (calls_.empty()) throw EnvironmentError("the graph has no matmul with a weight");
    const int64_t half = largest_operand(calls_, plan);
    const std::vector<std::uint16_t> inputs = noise(half / 2);
    for (const RankOnGpu& rank : ranks) {
      gpus_.push_back(rank.gpu);
      const runtime::Buffer& activations = ranks_.emplace_back(rank, 2 * half).activations;
      rank.gpu->upload(activations.address(), std::as_bytes(std::span(inputs)));
      ends_.push_back({activations.as<void>(), activations.as<void>(half)});
    }
    if (plan.ranks.count() > 1) nccl_.emplace(gpus_);
    enqueue_calls();  // kernels must be loaded and connections made before a capture
    await_gpus(gpus_);
    graphs_.resize(gpus_.size());
    record_from(0);
  }

  void launch() const {
    for (const std::function<void()>& graph : graphs_) graph();
  }

 private:
  struct Rank {
    Rank(const RankOnGpu& own, int64_t bytes) : weights(*own.weights), cublas(*own.gpu), activations(*own.gpu, bytes) {}

    const runtime::Weights& weights;
    Cublas cublas;
    runtime::Buffer activations;
  };

  /// cuBLAS multiplies bfloat16, so where the weights are narrow it goes round their memory more than once.
  void enqueue_calls() const {
    const auto room = static_cast<int64_t>(ranks_.front().weights.buffer().bytes());
    int64_t end = 0;
    for (const LibraryCall& call : calls_) {
      const auto* product = std::get_if<LibraryProduct>(&call);
      if (product == nullptr && nccl_) nccl_->enqueue(std::get<Nccl::Exchange>(call), ends_);
      const int64_t bytes = product != nullptr ? int64_t{2} * product->rows * product->columns : 0;
      if (bytes > room) throw EnvironmentError("one matrix in bfloat16 is larger than all the weights");
      end = end + bytes > room ? bytes : end + bytes;
      for (std::size_t rank = 0; product != nullptr && rank < ranks_.size(); ++rank) {
        ranks_[rank].cublas.multiply(ranks_[rank].weights.buffer().as<void>(end - bytes), product->rows,
                                     product->columns, ends_[rank].source, product->tokens, ends_[rank].destination);
      }
    }
  }

  /// A collective is queued on all GPUs at once, so their captures lie within each other.
  void record_from(std::size_t rank) {
    if (rank == gpus_.size()) return enqueue_calls();
    graphs_[rank] = gpus_[rank]->record([this, rank] { record_from(rank + 1); });
  }

  std::vector<LibraryCall> calls_;
  std::vector<runtime::CudaDevice*> gpus_;
  std::vector<Nccl::Ends> ends_;
  // Destroyed from the last: NCCL waits for its graphs to go, and freeing memory for NCCL's kernels to end.
  std::deque<Rank> ranks_;
  std::optional<Nccl> nccl_;
  std::vector<std::function<void()>> graphs_;
};

}  // namespace

std::function<void()> record_cublas_products(std::span<const RankOnGpu> ranks, const Plan& plan) {
  if (ranks.size() > 1 && ranks.front().gpu == ranks.back().gpu)
    throw EnvironmentError("NCCL needs a GPU for each rank");
  return [step = std::make_shared<LibraryStep>(ranks, plan)] { step->launch(); };
}

}  // namespace megaloom
