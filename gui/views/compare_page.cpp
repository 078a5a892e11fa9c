#include "gui/views/compare_page.h"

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
    connect(&view, &TimelineView::moved, this, [this, side] { keep_in_step(side); });
    connect(&view, &TimelineView::selected, this, [this, side] { align_on_selection(side); });
  }
  connect(measure_, &QPushButton::clicked, this, [this] { trace_both(true); });
  connect(operators_, &Table::picked, this, [this](int row) { Q_EMIT role_picked(to_qt(roles_[row].role)); });
}

void ComparePage::compare(const Shown& first, const Shown& second) {
  tracer_.cancel();
  stored_times_.clear();
  measure_->hide();
  shown_ = {};
  take(0, first);
  take(1, second);
}

void ComparePage::compare(const std::array<Contender, 2>& contenders, const QString& stored_times) {
  const auto& [first, second] = contenders_ = contenders;
  if (first.stored && second.stored) {
    return compare({first.stored, first.name, RoleHues(first.stored->trace, {})}, {second.stored, second.name});
  }
  stored_times_ = stored_times;
  measure_->show();
  shown_ = {};
  for (TimelinePane* pane : panes_) pane->set_message("Predicting…");
  show_differences();
  trace_both(false);
}

/// One after the other, since two at once would disturb each other on a GPU.
void ComparePage::trace_both(bool on_gpu) {
  const auto command = [this, on_gpu](std::size_t side) {
    const Candidate& candidate = contenders_.at(side).candidate;
    return candidate.command("profile", on_gpu ? QStringList{"--device", "cuda"} : candidate.predicted());
  };
  const auto fail = [this](const QString& why) {
    if (!shown_[0].timeline) {
      for (TimelinePane* pane : panes_) pane->set_message("No timeline");
    }
    summary_->setText(stored_times_ + "\n" + why);
  };
  if (on_gpu) summary_->setText(stored_times_ + "\nMeasuring…");
  tracer_.trace(
      command(0),
      [=, this](const SharedTimeline& first) {
        tracer_.trace(
            command(1),
            [=, this](const SharedTimeline& second) {
              shown_ = {};
              take(0, {first, contenders_[0].name, RoleHues(first->trace, {})});
              take(1, {second, contenders_[1].name});
            },
            fail);
      },
      fail);
}

void ComparePage::take(std::size_t side, const Shown& shown) {
  shift_ = 0;
  const Shown own = {shown.timeline, (side == 0 ? "A: " : "B: ") + shown.name,
                     side == 0 ? shown.hues : RoleHues(shown.timeline->trace, shown_[0].hues)};
  panes_.at(side)->set_shown(own);
  shown_.at(side) = own;
  if (side == 0) return;
  const auto length = [](const Shown& one) { return static_cast<double>(one.timeline->end - one.timeline->start); };
  for (TimelinePane* pane : panes_) pane->view().set_least_extent(std::max(length(shown_[0]), length(shown_[1])));
  show_differences();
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
  summary_->setText(stored_times_);
  if (!first) return operators_->set_rows(0, {});

  roles_ = trace::compare(first->analysis, second->analysis);
  const Source source = first->trace.provenance.source;
  const bool is_alike = source == second->trace.provenance.source;
  const auto change = [roles = roles_](int row) { return roles[row].after_us - roles[row].before_us; };
  const auto title = [&](const char* side, const SharedTimeline& timeline) {
    return is_alike ? side : formatted("{} {}", side, to_text(timeline->trace.provenance.source));
  };
  const char* const meaning = "Microseconds on the critical path";
  std::vector<Column> columns = {
      {.title = "Operator",
       .value = [roles = roles_](int row) { return to_qt(roles[row].role); },
       .swatch = [roles = roles_, hues = std::array{shown_[0].hues, shown_[1].hues}](
                     int row) { return hues.at(roles[row].after_us > 0 ? 1 : 0)(roles[row].role); }},
      {title("A", first), meaning, [roles = roles_](int row) { return roles[row].before_us; }, decimals(1)},
      {title("B", second), meaning, [roles = roles_](int row) { return roles[row].after_us; }, decimals(1)}};
  if (is_alike) {
    columns.push_back({formatted("µs {}", to_text(source)),
                       "B less A, on the critical path",
                       change,
                       with_sign(1),
                       {},
                       [change](int row) { return change(row) / std::max(std::abs(change(0)), 1e-9); }});
  }
  operators_->set_rows(static_cast<int>(roles_.size()), std::move(columns));
  const double before = first->analysis.span_us;
  const double after = second->analysis.span_us;
  summary_->setText((stored_times_.isEmpty() ? "" : stored_times_ + "\n") +
                    (is_alike
                         ? formatted("Timelines, {}: {:.1f} → {:.1f} µs ({:+.1f}%)", to_text(source), before, after,
                                     100 * (after / before - 1))
                         : "One timeline is measured and the other predicted, so their difference means nothing."));
}

void ComparePage::keep_in_step(std::size_t leader) {
  if (!shown_[0].timeline || !shown_[1].timeline) return;
  const Frame& led = panes_.at(leader)->view().frame();
  if (panes_.at(leader)->view().is_fitted()) shift_ = 0;
  const double offset = static_cast<double>(shown_[1].timeline->start - shown_[0].timeline->start) + shift_;
  panes_.at(1 - leader)
      ->view()
      .follow_view(led.geometry.start + (leader == 0 ? offset : -offset), led.geometry.ns_per_pixel);
}

/// Layers drift apart as gains add up, so the other timeline slides until the selected operator starts together.
void ComparePage::align_on_selection(std::size_t leader) {
  const Frame& led = panes_.at(leader)->view().frame();
  if (!shown_[0].timeline || !shown_[1].timeline || led.selection.span == nullptr) return;
  const std::string& name = led.timeline().trace.operator_of(*led.selection.span).name;
  const std::size_t step = led.timeline().step_of(*led.selection.span);
  const auto first = trace::start_of(*shown_[0].timeline, name, step);
  const auto second = trace::start_of(*shown_[1].timeline, name, step);
  if (!first || !second) return;
  shift_ = static_cast<double>((*second - shown_[1].timeline->start) - (*first - shown_[0].timeline->start));
  keep_in_step(leader);
}

}  // namespace megaloom::gui
