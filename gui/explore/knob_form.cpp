#include "gui/explore/knob_form.h"

#include <QApplication>
#include <QComboBox>
#include <QGridLayout>
#include <QLineEdit>
#include <QScrollBar>
#include <QTimer>
#include <QWheelEvent>

#include "gui/support/layouts.h"
#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

/// The wheel scrolls the form, and never changes the knob that happens to pass under it.
class ValueBox : public QComboBox {
 protected:
  void wheelEvent(QWheelEvent* event) override { event->ignore(); }
};

bool is_number(const std::string& value) { return value.find_first_not_of("0123456789") == std::string::npos; }

/// "attention" of "attention.splits", and nothing of "page_kb".
std::string role_of(const Knob& knob) {
  return knob.name.substr(0, knob.name.find('.') == std::string::npos ? 0 : knob.name.rfind('.'));
}

/// The kernel's knobs, then each role's. Roles that can only be fused come last.
std::vector<Knob> grouped(std::vector<Knob> knobs) {
  std::map<std::string, std::pair<int, std::size_t>> ranks = {{"", {-2, 0}}};
  for (const Knob& knob : knobs) {
    const auto rank = ranks.try_emplace(role_of(knob), 0, ranks.size()).first;
    if (!knob.name.ends_with(".fusion")) rank->second.first = std::min(rank->second.first, -1);
  }
  std::ranges::stable_sort(knobs, {}, [&](const Knob& knob) { return ranks[role_of(knob)]; });
  return knobs;
}

void mark_changed(QLabel& name, bool is_changed) {
  QFont font = name.font();
  font.setBold(is_changed);
  name.setFont(font);
}

}  // namespace

QLabel* explanation_label() {
  QLabel* label = plain_label("explanation");
  label->setForegroundRole(QPalette::BrightText);
  label->hide();
  return label;
}

KnobForm::KnobForm() {
  setWidgetResizable(true);
  setFrameShape(NoFrame);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
}

void KnobForm::make_rows(const std::vector<Knob>& knobs) {
  const int scrolled = verticalScrollBar()->value();
  const QString focused = isAncestorOf(QApplication::focusWidget()) ? QApplication::focusWidget()->objectName() : "";
  for (const Row& row : rows_) {
    row.value->disconnect(this);
    if (row.value->isEditable()) row.value->lineEdit()->disconnect(this);
  }
  rows_.clear();
  auto* form = new QWidget;
  auto* grid = new QGridLayout(form);
  grid->setContentsMargins(0, 0, 4, 0);
  grid->setVerticalSpacing(2);
  grid->setColumnStretch(0, 1);
  for (const Knob& knob : knobs) {
    const std::string role = role_of(knob);
    if (!role.empty() && (rows_.empty() || role != role_of(rows_.back().knob))) {
      QLabel* heading = plain_label("", to_qt(role));
      heading->setForegroundRole(QPalette::Link);
      heading->setContentsMargins(0, 6, 0, 0);
      grid->addWidget(heading, grid->rowCount(), 0, 1, 2);
    }
    const int line = grid->rowCount();
    const auto take = [this, index = rows_.size()] { take_edit(index); };
    const Row& row =
        rows_.emplace_back(Row{knob, plain_label("", to_qt(knob.name.substr(role.empty() ? 0 : role.size() + 1))),
                               new ValueBox, explanation_label()});
    row.name->setIndent(role.empty() ? 0 : 10);
    row.value->setObjectName(to_qt(knob.name));
    row.value->setAccessibleName(to_qt(knob.name));
    row.value->setFocusPolicy(Qt::StrongFocus);
    row.value->setFixedWidth(fontMetrics().horizontalAdvance("megakernel") + 32);
    row.value->setInsertPolicy(QComboBox::NoInsert);
    if (is_number(knob.value)) {
      row.value->setEditable(true);
      row.value->setCompleter(nullptr);  // it would make "1" into "16"
      connect(row.value->lineEdit(), &QLineEdit::editingFinished, this, take);
    }
    connect(row.value, &QComboBox::activated, this, take);
    grid->addWidget(row.name, line, 0);
    grid->addWidget(row.value, line, 1);
    grid->addWidget(row.explanation, line + 1, 0, 1, 2);
  }
  grid->setRowStretch(grid->rowCount(), 1);
  setWidget(form);
  if (auto* again = focused.isEmpty() ? nullptr : form->findChild<QComboBox*>(focused)) again->setFocus();
  verticalScrollBar()->setValue(scrolled);
}

void KnobForm::set_knobs(const std::vector<Knob>& asked) {
  const std::vector<Knob> knobs = grouped(asked);
  if (!std::ranges::equal(knobs, rows_, {}, &Knob::name, [](const Row& row) { return row.knob.name; }))
    make_rows(knobs);
  for (std::size_t index = 0; index < knobs.size(); ++index) {
    Row& row = rows_[index];
    const Knob& knob = row.knob = knobs[index];
    mark_changed(*row.name, knob.value != knob.fallback);
    const QString meaning =
        plain_tooltip(formatted("{}: {}. The default is {}.", knob.name, knob.meaning, knob.fallback));
    row.name->setToolTip(meaning);
    row.value->setToolTip(meaning);
    if (row.value->isEditable() && row.value->lineEdit()->isModified()) continue;  // someone is typing
    row.value->clear();
    for (const std::string& choice : knob.choices) row.value->addItem(to_qt(choice));
    row.value->setCurrentIndex(row.value->findText(to_qt(knob.value)));
  }
}

void KnobForm::take_edit(std::size_t row) {
  QComboBox& box = *rows_[row].value;
  Knob& knob = rows_[row].knob;
  if (box.currentText().trimmed().isEmpty()) box.setCurrentText(to_qt(knob.fallback));
  if (box.isEditable()) box.lineEdit()->setModified(false);
  const std::string value = box.currentText().trimmed().toStdString();
  if (std::exchange(knob.value, value) == value) return;
  mark_changed(*rows_[row].name, value != knob.fallback);
  Q_EMIT edited(knob.name, value, value == knob.fallback);
}

bool KnobForm::explain(const std::string& knob, const QString& why) {
  const auto row = std::ranges::find(rows_, knob, [](const Row& one) { return one.knob.name; });
  if (row == rows_.end()) return false;
  row->explanation->setText(why);
  row->explanation->show();
  QTimer::singleShot(0, row->explanation, [this, label = row->explanation] { ensureWidgetVisible(label, 0, 30); });
  return true;
}

void KnobForm::clear_explanations() {
  for (const Row& row : rows_) row.explanation->hide();
}

}  // namespace megaloom::gui
