#include "gui/views/compare_page.h"

#include "gui/explore/remote.h"
#include "gui/support/text.h"

namespace megaloom::gui {

ComparePage::ComparePage() {
  knobs_->set_placeholder("No knob differs.");
  knobs_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  QWidget* legend = panes_[1]->make_legend([this](const QString& role) { Q_EMIT role_picked(role); });
  QSplitter* splitter = split(Qt::Horizontal, column_of({{panes_[0], 1}, {panes_[1], 1}, legend}),
                              column_of({summary_, measure_, {knobs_, 1}, {operators_, 2}}, {4, 4}));
  splitter->setStretchFactor(0, 1);
  splitter->setSizes({700, 60 * fontMetrics().averageCharWidth()});
  lay_out(this, QBoxLayout::LeftToRight, {splitter});
  for (const std::size_t side : {0, 1}) {
    TimelineView& view = panes_.at(side)->view();
    view.setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOn);  // or the two could differ in width
    connect(&view, &TimelineView::restyled, this, &ComparePage::match_extents);
    connect(&view, &TimelineView::moved, this, [this, side] { keep_in_step(side); });
    connect(&view, &TimelineView::selected, this, [this, side] { align_on_selection(side); });
  }
  connect(measure_, &QPushButton::clicked, this, [this] { trace_both(true); });
  connect(operators_, &Table::picked, this, [this](int row) { Q_EMIT role_picked(to_qt(roles_[row].role)); });
}

void ComparePage::compare(const Shown& first, const Shown& second) {
  hues_ = first.hues;
  contenders_ = {Contender{first.name, candidate_of(first.timeline), first.timeline},
                 {second.name, candidate_of(second.timeline), second.timeline}};
  const auto is_measured = [](const Shown& one) { return one.timeline->trace.provenance.source == Source::kMeasured; };
  if (is_measured(first) == is_measured(second)) {
    tracer_.cancel();
    remark_.clear();
    measure_->hide();
    return show_both({first.timeline, second.timeline});
  }
  const std::size_t side = is_measured(first) ? 0 : 1;
  Contender& measured = contenders_.at(side);
  const Candidate& other = contenders_.at(1 - side).candidate;
  if (!other.costs) measured.candidate.costs = nullptr;
  const double span_us = std::exchange(measured.stored, nullptr)->analysis.span_us;
  predict_both(formatted("{} took {:.1f} µs measured. To compare like with like, both are predicted{}.",
                         side == 0 ? "A" : "B", span_us, other.costs ? " from measured costs" : ""));
}

void ComparePage::compare(const std::array<Contender, 2>& contenders, const QString& stored_times) {
  const auto& [first, second] = contenders;
  if (first.stored && second.stored) return compare({first.stored, first.name, hues_}, {second.stored, second.name});
  contenders_ = contenders;
  for (Contender& contender : contenders_) contender.stored = nullptr;
  predict_both(stored_times);
}

void ComparePage::predict_both(const QString& remark) {
  remark_ = remark;
  measure_->show();
  shown_ = {};
  for (TimelinePane* pane : panes_) pane->set_message("Predicting…");
  show_differences();
  trace_both(false);
}

/// One after the other, since two at once would disturb each other on a GPU.
void ComparePage::trace_both(bool on_gpu) {
  const auto fail = [this](const QString& why) {
    if (!shown_[0].timeline) {
      for (TimelinePane* pane : panes_) pane->set_message("No timeline");
    }
    summary_->setText(remark_ + "\n" + why);
  };
  const auto trace = [=, this](const Contender& contender, const Tracer::Traced& done) {
    if (on_gpu) return tracer_.measure(contender.candidate, done, fail);
    if (contender.stored) return done(contender.stored, {});
    tracer_.predict(contender.candidate, done, fail);
  };
  if (on_gpu)
    summary_->setText(remark_ + "\nMeasuring" + (last_remote().isEmpty() ? "" : " through " + last_remote()) + "…");
  trace(contenders_[0], [=, this](const SharedTimeline& first, const QJsonObject& /*report*/) {
    trace(contenders_[1], [=, this](const SharedTimeline& second, const QJsonObject& /*report*/) {
      if (on_gpu && (contenders_[0].stored || contenders_[1].stored)) remark_.clear();
      show_both({first, second});
    });
  });
}

void ComparePage::show_both(const std::array<SharedTimeline, 2>& timelines) {
  shift_ = 0;
  const RoleHues first(timelines[0]->trace, hues_);
  shown_ = {Shown{timelines[0], "A: " + contenders_[0].name, first},
            {timelines[1], "B: " + contenders_[1].name, RoleHues(timelines[1]->trace, first)}};
  for (const std::size_t side : {0, 1}) panes_.at(side)->set_shown(shown_.at(side));
  show_differences();
}

void ComparePage::match_extents() {
  trace::Time longest = 0;
  for (const TimelinePane* pane : panes_) {
    if (const SharedTimeline& drawn = pane->view().frame().shown.timeline)
      longest = std::max(longest, drawn->end - drawn->start);
  }
  for (TimelinePane* pane : panes_) pane->view().set_least_extent(static_cast<double>(longest));
}

void ComparePage::show_differences() {
  const SharedTimeline first = shown_[0].timeline;
  const SharedTimeline second = shown_[1].timeline;
  const auto differing = first ? differing_knobs(first->trace.knobs, second->trace.knobs)
                               : differing_knobs(contenders_[0].candidate.pinned, contenders_[1].candidate.pinned);
  const std::vector knobs(differing.begin(), differing.end());
  knobs_->set_rows(static_cast<int>(knobs.size()),
                   {{"Knob", "Those that differ", [=](int row) { return to_qt(knobs[row].first); }},
                    {"A", "", [=](int row) { return to_qt(knobs[row].second.first); }},
                    {"B", "", [=](int row) { return to_qt(knobs[row].second.second); }}});
  summary_->setText(remark_);
  if (!first) return operators_->set_rows(0, {});

  roles_ = trace::compare(first->analysis, second->analysis);
  const char* const source = to_text(first->trace.provenance.source);
  const auto change = [roles = roles_](int row) { return roles[row].after_us - roles[row].before_us; };
  const char* const meaning = "Microseconds on the critical path";
  operators_->set_rows(
      static_cast<int>(roles_.size()),
      {{.title = "Operator",
        .value = [roles = roles_](int row) { return to_qt(roles[row].role); },
        .swatch = [roles = roles_, hues = std::array{shown_[0].hues, shown_[1].hues}](
                      int row) { return hues.at(roles[row].after_us > 0 ? 1 : 0)(roles[row].role); }},
       {"A", meaning, [roles = roles_](int row) { return roles[row].before_us; }, decimals(1)},
       {"B", meaning, [roles = roles_](int row) { return roles[row].after_us; }, decimals(1)},
       {formatted("µs {}", source), "B less A, on the critical path", change, with_sign(1), {}, [change](int row) {
          return change(row) / std::max(std::abs(change(0)), 1e-9);
        }}});
  const double before = first->analysis.span_us;
  const double after = second->analysis.span_us;
  summary_->setText(
      (remark_.isEmpty() ? "" : remark_ + "\n") +
      formatted("Timelines, {}: {:.1f} → {:.1f} µs ({:+.1f}%)", source, before, after, 100 * (after / before - 1)));
}

/// By length and not by scale, since the two are resized one after the other.
void ComparePage::keep_in_step(std::size_t leader) {
  const TimelineView& led = panes_.at(leader)->view();
  TimelineView& other = panes_.at(1 - leader)->view();
  if (led.is_empty() || other.is_empty()) return;
  if (led.is_fitted()) shift_ = 0;
  const Geometry& geometry = led.frame().geometry;
  const auto apart = static_cast<double>(other.frame().timeline().start - led.frame().timeline().start);
  other.follow_view(geometry.start + apart + (leader == 0 ? shift_ : -shift_),
                    (geometry.end() - geometry.start) / other.frame().geometry.lanes.width());
}

/// Layers drift apart as gains add up, so the other timeline slides until the selected operator starts together.
void ComparePage::align_on_selection(std::size_t leader) {
  const Frame& led = panes_.at(leader)->view().frame();
  if (panes_.at(1 - leader)->view().is_empty() || led.selection.span == nullptr) return;
  const auto start_in = [&](const TimelinePane* pane) -> std::optional<trace::Time> {
    const trace::Timeline& timeline = pane->view().frame().timeline();
    const auto start = trace::start_of(timeline, led.timeline().trace.operator_of(*led.selection.span).name,
                                       led.timeline().step_of(*led.selection.span));
    return start ? std::optional(*start - timeline.start) : std::nullopt;
  };
  const auto first = start_in(panes_[0]);
  const auto second = start_in(panes_[1]);
  if (!first || !second) return;
  shift_ = static_cast<double>(*second - *first);
  keep_in_step(leader);
}

}  // namespace megaloom::gui
