#include "tuner/search/space.h"

#include <algorithm>

#include "core/compile.h"
#include "core/support/error.h"
#include "profiler/simulator/simulator.h"

namespace megaloom {
namespace {

/// The other ways to launch are the baselines, and candidates share what lies on the device.
bool is_searched(const std::string& knob) { return knob != "launch" && resident_knobs({{knob, ""}}).empty(); }

}  // namespace

SearchSpace::SearchSpace(const Graph& graph, Target target, Knobs pinned, Varied varied, Calibration card)
    : graph_(graph),
      target_(std::move(target)),
      pinned_(std::move(pinned)),
      varied_(std::move(varied)),
      card_(std::move(card)) {
  const Knobs spelt = plan({}).chosen_knobs();  // as the compiler spells them
  for (auto& [knob, value] : pinned_) value = spelt.at(knob);
  start_ = find({});
  for (const auto& [knob, values] : varied_) check_varied(knob, values);
}

void SearchSpace::check_varied(const std::string& knob, const std::vector<std::string>& values) {
  if (pinned_.contains(knob) || !is_searched(knob))
    throw InputError("--vary {}: that knob is fixed by --set, or is never searched", knob);
  // It may exist, or allow its values, only once another has moved.
  std::vector<const Point*> places = {start_};
  for (const Move& move : moves(*start_)) {
    if (const Point* point = move.knob == knob ? nullptr : find(moved(*start_, move))) places.push_back(point);
  }
  const bool works = std::ranges::any_of(places, [&](const Point* place) {
    const auto is_allowed = [&](const std::string& value) { return find(moved(*place, {knob, value})) != nullptr; };
    return place->knobs.contains(knob) && (values.empty() || std::ranges::any_of(values, is_allowed));
  });
  try {
    if (!works) static_cast<void>(plan({{knob, values.empty() ? "" : values.front()}}));
  } catch (const InputError& error) {
    throw InputError("--vary {} leaves nothing to search: {}", knob, error.what());
  }
}

bool SearchSpace::holds(const Knobs& knobs, const Knobs& changes) const {
  const auto keeps = [&](const auto& pin) { return knobs.contains(pin.first) && knobs.at(pin.first) == pin.second; };
  const auto is_allowed = [&](const auto& change) {
    const auto values = varied_.find(change.first);
    if (pinned_.contains(change.first) || !is_searched(change.first)) return pinned_.contains(change.first);
    if (values == varied_.end()) return varied_.empty();
    return values->second.empty() || std::ranges::count(values->second, change.second) > 0;
  };
  return std::ranges::all_of(pinned_, keeps) && std::ranges::all_of(changes, is_allowed);
}

std::vector<Move> SearchSpace::moves(const Point& point) const {
  std::vector<Move> moves;
  for (const Knob& knob : point.asked) {
    const auto values = varied_.find(knob.name);
    if (pinned_.contains(knob.name) || !is_searched(knob.name) || (values == varied_.end() && !varied_.empty()))
      continue;
    std::vector<std::string> choices =
        values == varied_.end() || values->second.empty() ? knob.choices : values->second;
    if (std::ranges::count(choices, knob.fallback) == 0) choices.push_back(knob.fallback);
    for (const std::string& choice : choices) {
      if (choice != knob.value) moves.push_back({knob.name, choice});
    }
  }
  return moves;
}

Knobs SearchSpace::moved(const Point& point, const Move& move) {
  Knobs changes = point.changes;
  changes[move.knob] = move.value;
  const auto knob = std::ranges::find(point.asked, move.knob, &Knob::name);
  if (knob != point.asked.end() && knob->fallback == move.value) changes.erase(move.knob);
  return changes;
}

const Point* SearchSpace::find(const Knobs& changes) {
  if (const std::scoped_lock lock(mutex_); found_.contains(changes)) return found_.at(changes);
  std::optional<Point> point;
  try {
    const Plan compiled = plan(changes);
    point = {compiled.changed_knobs(), compiled.chosen_knobs(), compiled.knobs};
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a constraint, such as a ring that no longer fits
  }
  const std::scoped_lock lock(mutex_);
  if (!point) return found_[changes] = nullptr;
  return found_[changes] = found_[point->changes] = &points_.try_emplace(point->changes, *point).first->second;
}

double SearchSpace::predicted_us(const Point& point) {
  if (const std::scoped_lock lock(mutex_); predictions_.contains(point.changes)) return predictions_.at(point.changes);
  const double time = predict(plan(point.changes), card_);
  const std::scoped_lock lock(mutex_);
  return predictions_[point.changes] = time;
}

bool SearchSpace::is_predicted(const Knobs& changes) const {
  const std::scoped_lock lock(mutex_);
  const auto point = found_.find(changes);
  return point != found_.end() && (point->second == nullptr || predictions_.contains(point->second->changes));
}

Plan SearchSpace::plan(Knobs changes) const {
  changes.insert(pinned_.begin(), pinned_.end());
  return compile(graph_, changes, target_);
}

}  // namespace megaloom
