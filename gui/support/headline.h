#pragma once

#include <QWidget>
#include <optional>

#include "profiler/timeline/timeline.h"

namespace megaloom::gui {

/// Heads every view that shows times, and says whether they were measured: by word, colour and outline.
class Headline : public QWidget {
 public:
  Headline();

  void set(std::optional<Source> source, const QString& text);
  /// `name` tells it from other traces of the workload. A `remark` comes first.
  void set(const trace::Timeline& timeline, const QString& name, const std::string& remark = "");

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  std::optional<Source> source_;
  QString text_;
};

}  // namespace megaloom::gui
