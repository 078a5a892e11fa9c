#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/bundle/self_test.h"

namespace {

class ProgramTest : public megaloom::bundle::SelfTest {
 public:
  ProgramTest() : ports_(info_.ports), stored_(expected_.rows.size() / sizeof(float)) {
    std::memcpy(stored_.data(), expected_.rows.data(), expected_.rows.size());
    for (int index = 0; index < info_.ports; ++index) {
      succeed(bundle_get_port(index, &ports_[index], &error_));
      first_columns_.push_back(row_width_);
      row_width_ += static_cast<std::size_t>(ports_[index].width) * (ports_[index].is_split != 0 ? info_.ranks : 1);
    }
    for (int rank = 0; rank < info_.ranks; ++rank) {
      std::vector<void*>& own = pointers_.emplace_back();
      for (const bundle_port& port : ports_)
        own.push_back(zeros<char>(rank, megaloom::bundle::row_bytes(port) * info_.max_tokens));
      buffers_[rank].ports = own.data();
    }
    create();
  }

  /// Takes the stored sequences in turn, as many at once as fit, until each has run.
  double error_of(const megaloom::runtime::Team& bucket) {
    const int batch = bucket.manifest().batch;
    const int length = batch / expected_.length * expected_.length > last_batch_ ? expected_.length : 1;
    last_batch_ = batch;
    std::vector<Sums> sums(info_.ranks * ports_.size());
    for (int done = 0; done < expected_.tokens;) {
      std::vector<int> rows(batch / length * length);
      for (int& row : rows) row = (length > 1 ? expected_.tokens : 0) + done++ % expected_.tokens;
      take_step(rows, length, sums);
    }
    double worst = 0;
    for (const auto& [difference, size] : sums)
      worst =
          std::max(worst, !std::isfinite(difference) ? INFINITY : (difference == 0 ? 0 : std::sqrt(difference / size)));
    return worst;
  }

 private:
  struct Sums {
    double difference = 0;
    double size = 0;
  };

  void take_step(const std::vector<int>& rows, int length, std::vector<Sums>& sums) {
    for (int rank = 0; rank < info_.ranks; ++rank) {
      for (std::size_t index = 0; index < ports_.size(); ++index) fill(rank, index, rows);
      pin_experts(rank, rows);
    }
    succeed(bundle_run(model_.get(), static_cast<int>(rows.size()), length, streams_.data(), &error_));
    succeed(bundle_check(model_.get(), streams_.data(), &error_));
    for (int rank = 0; rank < info_.ranks; ++rank) {
      for (std::size_t index = 0; index < ports_.size(); ++index) {
        if (ports_[index].is_output != 0) judge(rank, index, rows, sums[rank * ports_.size() + index]);
      }
    }
  }

  /// Where a rank's part of a port begins in a stored row.
  [[nodiscard]] std::size_t first_column(int rank, std::size_t index) const {
    return first_columns_[index] + (ports_[index].is_split != 0 ? rank * ports_[index].width : 0);
  }

  /// An input with its stored values, and an output with NaNs.
  void fill(int rank, std::size_t index, const std::vector<int>& rows) {
    const std::size_t first = first_column(rank, index);
    const bundle_port& port = ports_[index];
    std::vector<std::uint16_t> halves(rows.size() * megaloom::bundle::row_bytes(port) / 2,
                                      port.is_output != 0 ? 0xFFFF : 0);
    for (std::size_t place = 0; place < rows.size() * port.width && port.is_output == 0; ++place) {
      const float value = stored_[rows[place / port.width] * row_width_ + first + place % port.width];
      if (port.dtype == BUNDLE_INT32) {
        const auto integer = static_cast<std::int32_t>(value);
        std::memcpy(&halves[2 * place], &integer, sizeof integer);
      } else {
        halves[place / port.width * port.stride + place % port.width] = std::bit_cast<std::uint32_t>(value) >> 16;
      }
    }
    write(rank, pointers_[rank][index], halves);
  }

  void judge(int rank, std::size_t index, const std::vector<int>& rows, Sums& sums) {
    const std::size_t first = first_column(rank, index);
    const bundle_port& port = ports_[index];
    const auto halves =
        read<std::uint16_t>(rank, pointers_[rank][index], rows.size() * megaloom::bundle::row_bytes(port) / 2);
    for (std::size_t place = 0; place < rows.size() * port.width; ++place) {
      const std::size_t at = place / port.width * port.stride + place % port.width;
      const auto actual =
          std::bit_cast<float>(port.dtype == BUNDLE_FLOAT32 ? std::uint32_t{halves[2 * at + 1]} << 16 | halves[2 * at]
                                                            : std::uint32_t{halves[at]} << 16);
      const double wanted = stored_[rows[place / port.width] * row_width_ + first + place % port.width];
      if (std::isnan(wanted) || (std::isinf(wanted) && actual == wanted)) continue;
      sums.difference += std::pow(actual - wanted, 2);
      sums.size += wanted * wanted;
    }
  }

  std::vector<bundle_port> ports_;
  std::deque<std::vector<void*>> pointers_;  ///< [rank][port]
  std::vector<std::size_t> first_columns_;
  std::vector<float> stored_;
  std::size_t row_width_ = 0;
  int last_batch_ = 0;
};

}  // namespace

int main() { return ProgramTest::main<ProgramTest>(); }  // NOLINT(bugprone-exception-escape)
