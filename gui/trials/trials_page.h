#pragma once

#include <QWidget>

#include "gui/support/file_watch.h"
#include "gui/trials/store.h"
#include "gui/views/compare_page.h"

class QComboBox;
class QLineEdit;

namespace megaloom::gui {

class Headline;
class Plot;

/// The trials of a database, kept up to date while something writes to it.
class TrialsPage : public QWidget {
  Q_OBJECT

 public:
  TrialsPage();

  void set_store(const SharedStore& store);
  /// Shows whichever study gains trials in that file, which need not exist yet.
  void follow(const QString& path);
  void stop_following();
  [[nodiscard]] QString path() const { return store_ ? QString::fromStdString(store_->path) : ""; }
  void focus_search();

 Q_SIGNALS:
  void failed(const QString& why);
  void trial_opened(const megaloom::gui::ComparePage::Contender& trial);
  void comparison_wanted(const std::array<megaloom::gui::ComparePage::Contender, 2>& trials,
                         const QString& stored_times);

 private:
  void read(StudyId study);
  void show_store(const SharedStore& store);
  void apply_filter();
  void take_selection();
  void compare_selected();
  [[nodiscard]] ComparePage::Contender contender(int row) const;

  SharedStore store_;
  bool is_following_ = false;
  bool is_stale_ = false;  ///< the file changed during a read
  FileWatch watch_;
  Background reader_;

  QComboBox* study_;
  Headline* headline_;
  QLineEdit* search_;
  QComboBox* verdict_;
  Table* trials_;
  QPushButton* open_;
  QPushButton* compare_;
  Plot* convergence_;
  Plot* accuracy_;
  Table* effects_;
};

}  // namespace megaloom::gui
