#pragma once

#include <QComboBox>
#include <QLineEdit>
#include <QWidget>

#include "gui/support/file_watch.h"
#include "gui/support/headline.h"
#include "gui/support/layouts.h"
#include "gui/trials/plot.h"
#include "gui/trials/store.h"
#include "gui/views/compare_page.h"

namespace megaloom::gui {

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
  [[nodiscard]] bool is_busy() const { return chosen_ != 0 && reader_.is_busy(); }
  void focus_search();

 Q_SIGNALS:
  void failed(const QString& why);
  /// The user has switched to it.
  void study_chosen(const megaloom::gui::SharedStore& store);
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
  StudyId chosen_ = 0;     ///< by the user, and not yet read
  bool is_stale_ = false;  ///< the file changed during a read
  FileWatch watch_;
  Background reader_;

  QComboBox* study_ = named<QComboBox>("study");
  Headline* headline_ = new Headline;
  QLineEdit* search_ = named<QLineEdit>("trial filter");
  QComboBox* verdict_ = named<QComboBox>("verdict");
  Table* trials_ = new Table("trials");
  QPushButton* open_ = named<QPushButton>("show trial", "Show its timeline");
  QPushButton* compare_ = named<QPushButton>("compare trials", "Compare two");
  Plot* convergence_ = new Plot("convergence");
  Plot* accuracy_ = new Plot("accuracy");
  Table* effects_ = new Table("effects");
};

}  // namespace megaloom::gui
