#pragma once

#include <QLabel>
#include <QPushButton>
#include <QWidget>

#include "gui/explore/candidate.h"
#include "gui/explore/tracer.h"
#include "gui/support/layouts.h"
#include "gui/support/table.h"
#include "gui/timeline/timeline_pane.h"

namespace megaloom::gui {

/// Two timelines on one scale, with their differences in knobs and by operator.
class ComparePage : public QWidget {
  Q_OBJECT

 public:
  /// A plan, whose timeline is yet to be made unless one is stored.
  struct Contender {
    QString name;
    Candidate candidate;
    SharedTimeline stored;
  };

  ComparePage();

  /// If only one is measured, its plan is predicted too, so that like is compared with like.
  void compare(const Shown& first, const Shown& second);
  /// Both timelines are stored ones or both are predicted, for the same reason.
  void compare(const std::array<Contender, 2>& contenders, const QString& stored_times);
  [[nodiscard]] const std::array<TimelinePane*, 2>& panes() const { return panes_; }
  [[nodiscard]] bool is_busy() const { return tracer_.is_busy(); }

 Q_SIGNALS:
  void role_picked(const QString& role);

 private:
  void predict_both(const QString& remark);
  void trace_both(bool on_gpu);
  void show_both(const std::array<SharedTimeline, 2>& timelines);
  void match_extents();
  void show_differences();
  void keep_in_step(std::size_t leader);
  void align_on_selection(std::size_t leader);

  std::array<Contender, 2> contenders_;
  std::array<Shown, 2> shown_;
  RoleHues hues_;
  std::vector<trace::RoleDifference> roles_;
  double shift_ = 0;  ///< of the second against the first, beyond that of their starts
  QString remark_;    ///< above the summary
  Tracer tracer_;

  std::array<TimelinePane*, 2> panes_ = {new TimelinePane("timeline A"), new TimelinePane("timeline B")};
  QLabel* summary_ = plain_label("comparison");
  QPushButton* measure_ = named<QPushButton>("measure both", "Measure both on the GPU");
  Table* knobs_ = new Table("knob differences");
  Table* operators_ = new Table("operator differences");
};

}  // namespace megaloom::gui
