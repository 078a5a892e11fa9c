#include "profiler/timeline/fold.h"

#include <cmath>

#include "core/support/statistics.h"
#include "profiler/timeline/queries.h"

namespace megaloom::trace {
namespace {

/// A span as moments since its layer began, and lengths.
enum Figure : std::uint8_t { kReady, kWeightWait, kCompute, kSignalling, kLoadStart, kStallStart, kStallEnd, kLoadEnd };
using Figures = std::array<Time, kLoadEnd + 1>;

Figures figures_of(const Span& span, Time layer_start) {
  const Time base = span.picked_up - layer_start;
  return {base + span.inputs_ready, span.weight_wait,        span.compute(),        span.signalled - span.finished,
          base + span.load_start,   base + span.stall_start, base + span.stall_end, base + span.load_end};
}

Figures medians_of(const std::vector<Figures>& samples) {
  Figures medians{};
  std::vector<double> values(samples.size());
  for (std::size_t figure = 0; figure < medians.size(); ++figure) {
    std::ranges::transform(samples, values.begin(), [&](const Figures& one) { return one.at(figure); });
    medians.at(figure) = std::llround(median(values));
  }
  return medians;
}

class Folder {
 public:
  explicit Folder(const Trace& trace) : trace_(trace) {
    std::map<int, int> layers;
    for (const Operator& op : trace.operators) {
      if (const std::optional<int> layer = layer_of(op)) layers.emplace(*layer, 0);
    }
    for (auto& [number, place] : layers) place = layers_++;
    std::map<std::pair<int, std::string>, int> seen;
    std::map<std::pair<std::string, int>, int> kinds;
    for (const Operator& op : trace.operators) {
      const std::optional<int> number = layer_of(op);
      const int layer = number ? layers.at(*number) : -1;
      places_.push_back(
          {layer, kinds.emplace(std::pair(op.role, seen[{layer, op.role}]++), kinds.size()).first->second});
    }
  }

  [[nodiscard]] int layers() const { return layers_; }

  void add_step(std::span<const Span> spans) {
    std::vector<Time> ends(layers_);
    for (const Span& span : spans) {
      if (const int layer = layer_at(span); layer >= 0) ends[layer] = std::max(ends[layer], span.end());
    }
    for (int layer = 1; layer < layers_; ++layer)
      lengths_.push_back(static_cast<double>(ends[layer] - ends[layer - 1]));
    for (const Span& span : spans) {
      if (const int layer = layer_at(span); layer > 0)
        samples_[kind_of(span)].push_back(figures_of(span, ends[layer - 1]));
    }
  }

  [[nodiscard]] Folded fold(std::span<const Span> step) const {
    const Time period = std::max<Time>(std::llround(median(lengths_)), 1);
    std::map<Kind, Figures> medians;
    for (const auto& [kind, samples] : samples_) medians[kind] = medians_of(samples);
    std::vector<Span> spans;
    const Span* before = nullptr;
    for (const Span& span : step) {
      if (layer_at(span) <= 0) continue;
      const bool follows = before != nullptr && before->worker == span.worker;
      const Time gap = follows ? span.picked_up - before->end() : 0;
      spans.push_back(
          placed(span, medians.at(kind_of(span)), period * layer_at(span), follows ? spans.back() : Span(), gap));
      before = &span;
    }
    Trace folded = {trace_.provenance,    trace_.knobs,  trace_.workers, trace_.operators,
                    trace_.event_tensors, trace_.events, trace_.tasks,   trace_.links};
    folded.add_step(std::move(spans), 0);
    const Time start = period * (layers_ / 2);
    return {std::make_shared<const Timeline>(std::move(folded), std::pair(start, start + period)),
            static_cast<int>(lengths_.size())};
  }

 private:
  struct Place {
    int layer;  ///< counted from 0 without gaps, or -1 outside the layers
    int kind;   ///< which its like in other layers shares
  };
  using Kind = std::pair<int, std::array<std::int32_t, 3>>;

  [[nodiscard]] int layer_at(const Span& span) const { return places_[trace_.tasks[span.task].op].layer; }
  [[nodiscard]] Kind kind_of(const Span& span) const {
    return {places_[trace_.tasks[span.task].op].kind, trace_.tasks[span.task].at};
  }

  /// Where SMs take other tasks from layer to layer, medians can overlap, and the later task then waits.
  static Span placed(Span span, const Figures& figures, Time layer_start, const Span& previous, Time gap) {
    const Time ready = std::max(layer_start + figures[kReady], previous.end());
    span.picked_up = std::min(previous.end() + gap, ready);
    const auto since = [&](Time time) {
      return static_cast<std::int32_t>(std::clamp<Time>(time - span.picked_up, INT32_MIN, INT32_MAX));
    };
    const auto loader = [&](Figure figure) {
      return since(std::max(layer_start + figures.at(figure), previous.picked_up + previous.load_end));
    };
    span.inputs_ready = since(ready);
    span.weights_ready = since(ready + figures[kWeightWait]);
    span.weight_wait = span.weights_ready - span.inputs_ready;
    span.finished = since(span.computing() + figures[kCompute]);
    span.signalled = since(span.computing() + figures[kCompute] + figures[kSignalling]);
    span.load_start = loader(kLoadStart);
    span.stall_start = loader(kStallStart);
    span.stall_end = loader(kStallEnd);
    span.load_end = loader(kLoadEnd);
    return span;
  }

  const Trace& trace_;
  int layers_ = 0;
  std::vector<Place> places_;  ///< by operator
  std::vector<double> lengths_;
  std::map<Kind, std::vector<Figures>> samples_;
};

}  // namespace

std::optional<Folded> fold_layers(const Timeline& whole) {
  constexpr std::size_t kEnoughSpans = 200'000;
  Folder folder(whole.trace);
  if (folder.layers() < 3) return std::nullopt;
  std::size_t taken = 0;
  for (auto step = whole.step_spans.begin(); step != whole.step_spans.end() && taken < kEnoughSpans; ++step) {
    folder.add_step(*step);
    taken += step->size();
  }
  return folder.fold(whole.step_spans.front());
}

}  // namespace megaloom::trace
