#pragma once

#include <QScrollArea>

#include "core/ir/knobs.h"

class QComboBox;
class QLabel;

namespace megaloom::gui {

/// A row for each knob that the compiler asked for.
class KnobForm : public QScrollArea {
  Q_OBJECT

 public:
  KnobForm();

  void set_knobs(const std::vector<Knob>& asked);
  /// Shows the text under that knob. Returns false if there is no such row.
  bool explain(const std::string& knob, const QString& why);
  void clear_explanations();

 Q_SIGNALS:
  void edited(const std::string& knob, const std::string& value, bool is_default);

 private:
  struct Row {
    Knob knob;
    QLabel* name;
    QComboBox* value;
    QLabel* explanation;
  };

  void make_rows(const std::vector<Knob>& knobs);
  void take_edit(std::size_t row);

  std::vector<Row> rows_;
};

/// Says what is wrong, in the colour of errors. Hidden at first.
QLabel* explanation_label();

}  // namespace megaloom::gui
