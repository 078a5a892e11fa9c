#pragma once

#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QMap>
#include <QPlainTextEdit>
#include <QWidget>
#include <optional>

#include "gui/explore/candidate.h"
#include "gui/support/background.h"
#include "gui/support/command.h"
#include "gui/support/layouts.h"

namespace megaloom::gui {

/// A candidate's generated source, with what ptxas made of it. It compiles only once someone looks.
class SourceView : public QWidget {
 public:
  SourceView();

  void set_candidate(const Candidate& candidate);
  void focus_search();

 protected:
  void showEvent(QShowEvent* event) override;

 private:
  void compile();
  void show_file();

  std::optional<Candidate> pending_;
  Command compiler_;
  Background reader_;
  QMap<QString, QString> files_;
  QComboBox* file_ = named<QComboBox>("source file");
  QLabel* resources_ = plain_label("resources");
  QLineEdit* search_ = new QLineEdit;
  QPlainTextEdit* text_ = code_view("source");
};

}  // namespace megaloom::gui
