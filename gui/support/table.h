#pragma once

#include <QAbstractTableModel>
#include <QTableView>
#include <functional>

namespace megaloom::gui {

/// Its functions take a row, and own the data that they read.
struct Column {
  QString title;
  QString meaning;
  std::function<QVariant(int)> value;     ///< text or a number, to sort by; or nothing
  std::function<QString(double)> format;  ///< of a number
  std::function<QColor(int)> swatch;
  /// A bar behind the text: its length, from 0 to 1. Negative for a gain, which has another colour.
  std::function<double(int)> bar;
  /// Makes each cell that has a value a link, which does this in place of picking its row.
  std::function<void(int)> follow;
};

std::function<QString(double)> decimals(int count);
std::function<QString(double)> with_sign(int decimals, const char* unit = "");

class RowFilter;
class TableModel;

/// Sortable and filterable. Rows are numbered as the columns' functions take them, however they are shown.
class Table : public QTableView {
  Q_OBJECT

 public:
  explicit Table(const char* name);

  void set_rows(int rows, std::vector<Column> columns);
  void grow(int rows, std::vector<Column> columns);
  /// Shown while it has no rows.
  void set_placeholder(const QString& text) { placeholder_ = text; }
  void set_filter(std::function<bool(int)> keeps);
  [[nodiscard]] std::vector<int> selected_rows() const;
  void select(int row);

 Q_SIGNALS:
  /// By a click or a key.
  void picked(int row);
  void opened(int row);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  /// Returns whether the cell is a link.
  bool follow(const QModelIndex& shown);
  void stretch();
  void copy_selection() const;

  TableModel* model_;
  RowFilter* filter_;
  QString placeholder_;
  int stretched_ = -1;
  int least_stretched_ = 0;
};

}  // namespace megaloom::gui
