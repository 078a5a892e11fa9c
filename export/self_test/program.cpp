#include "export/self_test/self_test.h"

namespace megaloom::self_test {
namespace {

class ProgramTest : public SelfTest {
 public:
  ProgramTest() {
    create({});
    for (const Port& port : ports()) {
      first_columns_.push_back(row_width_);
      row_width_ += static_cast<std::size_t>(port.width) * (port.is_split ? info_.ranks : 1);
    }
  }

  /// Takes the stored sequences in turn, as many at once as fit, until each has run.
  double error_of(runtime::Team& bucket) {
    const int batch = bucket.manifest().batch;
    const int length = batch / expected_.length * expected_.length > last_batch_ ? expected_.length : 1;
    last_batch_ = batch;
    std::vector<RelativeError> errors(info_.ranks * ports().size());
    for (int done = 0; done < expected_.tokens;) {
      std::vector<int> rows(batch / length * length);
      for (int& row : rows) row = (length > 1 ? expected_.tokens : 0) + done++ % expected_.tokens;
      for (std::size_t each = 0; each < errors.size(); ++each) fill(rank_of(each), each % ports().size(), rows);
      take_step(bucket, rows, length);
      for (std::size_t each = 0; each < errors.size(); ++each)
        judge(rank_of(each), each % ports().size(), rows, errors[each]);
    }
    return std::ranges::max(errors, {}, &RelativeError::value).value();
  }

 private:
  using Port = Package::Port;

  const std::vector<Port>& ports() { return model().package().ports; }
  int rank_of(std::size_t port_of_rank) { return static_cast<int>(port_of_rank / ports().size()); }
  static std::size_t halves_in(const Port& port, std::size_t rows) {
    return rows * port.stride * (port.type == Port::Type::kBf16 ? 1 : 2);
  }

  /// A rank's value of a port. `place` counts through the columns of each row.
  float stored(int rank, std::size_t index, const std::vector<int>& rows, std::size_t place) {
    const Port& port = ports()[index];
    const std::size_t first = first_columns_[index] + (port.is_split ? rank * port.width : 0);
    return stored_[rows[place / port.width] * row_width_ + first + place % port.width];
  }

  /// An input with its stored values, and an output with NaNs.
  void fill(int rank, std::size_t index, const std::vector<int>& rows) {
    const Port& port = ports()[index];
    std::vector<std::uint16_t> halves(halves_in(port, rows.size()), port.is_output ? 0xFFFF : 0);
    for (std::size_t place = 0; place < rows.size() * port.width && !port.is_output; ++place) {
      const float value = stored(rank, index, rows, place);
      const std::size_t at = place / port.width * port.stride + place % port.width;
      const auto word =
          port.type == Port::Type::kI32 ? static_cast<std::int32_t>(value) : std::bit_cast<std::int32_t>(value);
      if (port.type == Port::Type::kBf16) {
        halves[at] = narrow(value);
      } else {
        std::memcpy(&halves[2 * at], &word, sizeof word);
      }
    }
    write(rank, model().rows(rank).at(port.name), halves);
  }

  void judge(int rank, std::size_t index, const std::vector<int>& rows, RelativeError& error) {
    const Port& port = ports()[index];
    if (!port.is_output) return;
    const auto halves = read<std::uint16_t>(rank, model().rows(rank).at(port.name), halves_in(port, rows.size()));
    for (std::size_t place = 0; place < rows.size() * port.width; ++place) {
      const std::size_t at = place / port.width * port.stride + place % port.width;
      const float actual = port.type == Port::Type::kF32
                               ? std::bit_cast<float>(std::uint32_t{halves[2 * at + 1]} << 16 | halves[2 * at])
                               : widen(halves[at]);
      const float wanted = stored(rank, index, rows, place);
      if (!std::isnan(wanted) && (!std::isinf(wanted) || actual != wanted)) error.add(actual, wanted);
    }
  }

  std::vector<std::size_t> first_columns_;
  std::size_t row_width_ = 0;
  int last_batch_ = 0;
};

}  // namespace
}  // namespace megaloom::self_test

// NOLINTNEXTLINE(bugprone-exception-escape)
int main() { return megaloom::self_test::SelfTest::main<megaloom::self_test::ProgramTest>(); }
