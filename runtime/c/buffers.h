#pragma once

#include "runtime/c/api.h"
#include "runtime/device/cuda_device.h"
#include "runtime/model.h"

namespace megaloom::runtime {

/// The caller's memory for every rank.
class LentBuffers {
 public:
  /// Refuses null, misaligned and too small buffers, and ranks that do not go together. Needs no GPU.
  LentBuffers(const Package& package, const megaloom_setup& setup);

  /// Refuses memory that a kernel could not reach.
  [[nodiscard]] std::vector<Model::Memory> on(std::deque<CudaDevice>& devices) const;

 private:
  struct Piece {
    enum Writer : std::uint8_t { kCaller, kOwner, kAnyRank };

    std::size_t rank;
    std::string name;
    const void* data;
    std::size_t bytes;
    Writer writer;
  };

  /// To the last rank.
  Address add(const std::string& name, const void* data, std::size_t bytes, Piece::Writer writer,
              std::size_t alignment = 32);
  void add_ports(const Package& package, const megaloom_buffers& buffers);
  void add_rows(const Package& package, const megaloom_buffers& buffers);
  void add_cache(const Package& package, const megaloom_buffers& buffers, const megaloom_pool* pools);

  bool has_ranks_;
  std::vector<Piece> pieces_;
  std::vector<Model::Memory> ranks_;
};

}  // namespace megaloom::runtime
