#include "validate/readings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "core/support/error.h"
#include "core/support/statistics.h"

namespace megaloom {
namespace {

/// Whether a step at one position can change what a step at an earlier one reads.
bool is_overwritten(const Residence& residence) {
  const CacheLayout& layout = residence.cache().layout();
  return has_recurrent_state(residence.pools()) || (layout.window > 0 && layout.window_span < layout.table_stride);
}

double norm_of(const std::vector<float>& values) {
  const auto add_square = [](double sum, double value) { return sum + value * value; };
  return std::sqrt(std::accumulate(values.begin(), values.end(), 0.0, add_square));
}

}  // namespace

std::string Reading::describe(const Graph& graph) const {
  return fmt::format("{} at position {}", cache < 0 ? "the logits" : graph.tensors[cache].name, position);
}

Readings KernelReader::read(std::span<const Passage> passages) {
  Readings readings;
  for (const Passage& passage : passages) {
    begin(passage);
    for (const std::vector<Row>& rows : passage.steps) std::ranges::move(step(rows), std::back_inserter(readings));
  }
  return readings;
}

void KernelReader::begin(const Passage& passage) {
  // The cache is filled anew for every kernel, or an earlier one's rows would stand in for missing ones.
  if (passage.has_past) {
    residence_.seed_cache(graph_);
  } else if (steps_ == 0 || has_past_ || is_overwritten(residence_)) {
    residence_.seed_cache(graph_, 0);
  }
  is_from_start_ = !passage.has_past && passage.steps.front().front().position == 0;
  has_past_ = passage.has_past;
}

Readings KernelReader::step(std::span<const Row> rows) {
  Readings readings;
  add_logits(rows, readings);
  add_cache_rows(rows, readings);
  ++steps_;
  const auto first_state = std::ranges::find_if(residence_.pools(), &Pool::is_recurrent);
  for (Reading& reading : readings)
    reading.had_empty_state =
        !has_past_ && first_state != residence_.pools().end() && reading.depth > first_state->layer;
  // A fault is then named where it first shows.
  std::ranges::stable_sort(readings, {}, &Reading::depth);
  return readings;
}

/// Every row of a program. Of a decoder, each sequence's last row and every 16th. Among zeros, the sequences of a large
/// batch take turns: reading logits takes longer than computing them.
bool KernelReader::reads_logits(std::span<const Row> rows, int row) const {
  if (!graph_.has_cache()) return true;
  const int sequence = rows[row].sequence;
  if (!has_past_ && rows.back().sequence >= kMmaTokens && (sequence + steps_) % 4 != 0) return false;
  return row % 16 == 0 || row + 1 == std::ssize(rows) || rows[row + 1].sequence != sequence;
}

void KernelReader::add_logits(std::span<const Row> rows, Readings& readings) {
  const int layers = residence_.pools().empty() ? 0 : residence_.pools().back().layer + 1;
  for (int first = 0; first < std::ssize(rows); first += at_once_) {
    const int end = std::min<int>(first + at_once_, static_cast<int>(rows.size()));
    const std::vector<int> best = session_.step(rows.subspan(first, end - first));
    for (int row = first; row < end; ++row) {
      if (!reads_logits(rows, row)) continue;
      std::vector<float> logits = session_.logits(row - first);
      const auto scores = std::span(logits).first(graph_.vocabulary());  // hidden states may follow
      if (!best.empty() && std::ranges::max_element(scores) - scores.begin() != best[row - first])
        throw WrongResult("the kernel chose token {}, which does not have the largest logit", best[row - first]);
      readings.push_back({is_from_start_, row, rows[row].position, layers, -1, std::move(logits)});
    }
  }
}

/// Of two rows: the last, and one that changes from step to step. Each costs a copy from every layer's cache.
void KernelReader::add_cache_rows(std::span<const Row> rows, Readings& readings) {
  const int last = static_cast<int>(rows.size()) - 1;
  for (const int row : std::set{last * (steps_ % 4) / 4, last}) {
    const int sequence = rows[row].sequence;
    const int position = rows[row].position;
    const bool ends_chunk = row == last || rows[row + 1].sequence != sequence;
    for (std::size_t index = 0; index < residence_.pools().size(); ++index) {
      const Pool& pool = residence_.pools()[index];
      if (pool.is_recurrent() && !ends_chunk) continue;
      // A state is too large to read whole. Its other heads show in the logits.
      const int part = pool.is_recurrent() ? (steps_ + row + pool.layer) % (pool.heads * residence_.ranks()) : position;
      std::vector<float> values = pool.is_recurrent() ? residence_.read_state(index, sequence, part)
                                                      : residence_.read_cache(index, sequence, part + 1, part);
      const int64_t first_value = part * std::ssize(values);
      readings.push_back(
          {is_from_start_, row, position, pool.layer, pool.tensor, std::move(values), false, first_value});
    }
  }
}

Readings ReferenceReader::step(std::span<const Row> rows, Readings wanted) {
  reference_.step(rows);
  for (Reading& reading : wanted) {
    const std::size_t size = reading.values.size();
    if (reading.cache < 0) reading.values = reference_.logits(reading.row);
    if (reading.cache >= 0)
      std::copy_n(&reference_.cache(reading.cache, rows[reading.row].sequence)[reading.first_value], size,
                  reading.values.begin());
  }
  return wanted;
}

std::vector<double> errors_of(const Readings& actual, const Readings& expected) {
  // A trained model gives its first token values near zero, so a cache row counts as at least of the usual size.
  std::map<TensorId, std::vector<double>> sizes;
  for (const Reading& reading : expected)
    sizes[reading.cache].push_back(reading.cache < 0 ? 0 : norm_of(reading.values));
  std::vector<double> errors(expected.size());
  std::ranges::transform(actual, expected, errors.begin(), [&](const Reading& ours, const Reading& theirs) {
    return relative_error(ours.values, theirs.values, median(sizes.at(theirs.cache)));
  });
  return errors;
}

Outputs logits_in(const Readings& readings) {
  Outputs logits;
  for (const Reading& reading : readings) {
    if (reading.cache < 0) logits.push_back(reading.values);
  }
  return logits;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected, double least_size) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(static_cast<double>(actual.at(i)) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  if (!std::isfinite(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference) / std::max(std::sqrt(size), least_size);
}

}  // namespace megaloom
