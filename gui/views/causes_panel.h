#pragma once

#include <QPushButton>

#include "gui/explore/tracer.h"
#include "gui/support/layouts.h"
#include "gui/support/table.h"

namespace megaloom::gui {

/// A change of knobs, as `megaloom profile` advises it.
struct Advice {
  Knobs edits;
  Knobs changes;  ///< from the defaults, once they are made
  double gain_us = 0;
};

/// Why a step is slower than its floor, and what to try against each cause.
class CausesPanel : public QWidget {
  Q_OBJECT

 public:
  CausesPanel();

  /// Lists its causes at once, and their advice when that comes. `whose` ends the first title.
  void set_shown(const Shown& shown, const char* whose);
  /// Its rows are the analysis's causes.
  [[nodiscard]] Table* table() const { return table_; }
  [[nodiscard]] bool is_busy() const { return adviser_.is_busy(); }

 Q_SIGNALS:
  void chosen(const megaloom::gui::Advice& advice);

 private:
  void take_report(const QJsonObject& report);
  void fill(const std::vector<Advice>& by_cause);
  void say(const QString& text);

  Shown shown_;
  QString whose_;
  Advice best_;
  Tracer adviser_;

  Table* table_ = new Table("causes");
  QLabel* summary_ = plain_label("advice");
  QPushButton* apply_ = named<QPushButton>("apply advice", "Apply");
};

}  // namespace megaloom::gui
