#pragma once

#include <map>

#include "runtime/device/device.h"

struct CUctx_st;
struct CUstream_st;

namespace megaloom::runtime {

/// A GPU, in its primary context. Refuses a generation that we have no code for.
class CudaDevice : public Device {
 public:
  /// The first visible one, on a stream of its own.
  CudaDevice();
  /// For a guest in someone else's program. It has no stream until it is lent one.
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  /// Makes its context the thread's for a while, as each of its own calls does.
  class Entered {
   public:
    explicit Entered(const CudaDevice& device) noexcept;
    ~Entered();
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;

   private:
    bool switches_ = false;
    CUctx_st* before_ = nullptr;
  };

  /// From now on it runs the code that is meant for that card. Refuses one that has more than it has.
  void stand_in_for(const Arch& card);

  /// A guest's work goes to this stream from now on.
  void borrow_stream(CUstream_st* stream) { stream_ = stream; }

  CudaDevice& peer(int ordinal) override;
  /// Lets each reach the other's memory, or says why they cannot.
  void connect(const CudaDevice& other) const;

  /// Refuses memory that would fault a kernel, and take the process's GPU with it.
  void require_reach(const std::string& name, const void* data, std::size_t bytes) const;

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] int workers() const override { return workers_; }
  [[nodiscard]] Arch arch() const override { return arch_; }
  [[nodiscard]] std::int64_t longest_launch_ns() const override { return longest_launch_ns_; }
  [[nodiscard]] std::int64_t free_bytes() const override;
  /// The newest CUDA that the driver runs, as "13.0".
  [[nodiscard]] static std::string driver_version();
  /// Of the GPUs that this process sees.
  [[nodiscard]] static int count();
  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] CUstream_st* stream() const { return stream_; }

  Address allocate(std::size_t bytes) override;
  void release(Address address) noexcept override;
  std::shared_ptr<void> allocate_mapped(std::size_t bytes) override;
  void fill(Address address, std::uint8_t value, std::size_t bytes) override;
  void upload(Address address, std::span<const std::byte> source) override;
  void download(Address address, std::span<std::byte> destination) override;

  [[nodiscard]] abi::TensorMap encode(const abi::MatrixView& matrix) const override;

  std::unique_ptr<Module> load(std::string_view image) override;
  std::function<void()> record(const std::function<void()>& work) override;
  void synchronize() override;
  [[nodiscard]] bool is_idle() const override;

 private:
  void create_stream();

  int ordinal_;
  std::map<int, std::unique_ptr<CudaDevice>> peers_;
  int device_ = 0;
  std::string name_;
  int workers_ = 0;
  Arch arch_;
  std::int64_t longest_launch_ns_ = 0;
  CUctx_st* context_ = nullptr;
  CUstream_st* stream_ = nullptr;
  bool owns_stream_ = false;
};

}  // namespace megaloom::runtime
