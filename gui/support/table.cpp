#include "gui/support/table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QSortFilterProxyModel>
#include <QStyledItemDelegate>

#include "gui/support/text.h"
#include "gui/support/theme.h"
#include "profiler/trace/export.h"

namespace megaloom::gui {
namespace {

constexpr int kSortRole = Qt::UserRole;
constexpr int kBarRole = Qt::UserRole + 1;

/// Keeps a column of numbers clear of text to its right.
constexpr QChar kAfterNumbers(0x2002);

QFont underlined() {
  QFont font;
  font.setUnderline(true);
  return font;
}

class BarDelegate : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    const double length = std::clamp(index.data(kBarRole).toDouble(), -1.0, 1.0);
    QRectF bar = option.rect.adjusted(2, 3, -2, -3);
    bar.setWidth(bar.width() * std::abs(length));
    painter->fillRect(bar, theme().tint(theme().hues.at(length < 0 ? 0 : 3), 0.4F));
    QStyledItemDelegate::paint(painter, option, index);
  }

 protected:
  void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
    QStyledItemDelegate::initStyleOption(option, index);
    if (option->displayAlignment & Qt::AlignRight) option->text += kAfterNumbers;
  }
};

}  // namespace

class RowFilter : public QSortFilterProxyModel {
 public:
  using QSortFilterProxyModel::QSortFilterProxyModel;

  void set(std::function<bool(int)> keeps) {
    keeps_ = std::move(keeps);
    invalidate();
  }

 protected:
  [[nodiscard]] bool filterAcceptsRow(int row, const QModelIndex& /*parent*/) const override {
    return !keeps_ || keeps_(row);
  }

 private:
  std::function<bool(int)> keeps_;
};

std::function<QString(double)> decimals(int count) {
  return [count](double value) { return QString::number(value, 'f', count); };
}

std::function<QString(double)> with_sign(int decimals, const char* unit) {
  return [decimals, unit](double value) { return formatted("{:+.{}f}{}", value, decimals, unit); };
}

class TableModel : public QAbstractTableModel {
 public:
  using QAbstractTableModel::QAbstractTableModel;

  void reset(int rows, std::vector<Column> columns) {
    beginResetModel();
    rows_ = rows;
    columns_ = std::move(columns);
    endResetModel();
  }

  /// For the same columns and at least the same rows. Keeps the selection and the scroll position.
  void grow(int rows, std::vector<Column> columns) {
    columns_ = std::move(columns);
    if (rows_ > 0) Q_EMIT dataChanged(index(0, 0), index(rows_ - 1, columnCount() - 1));
    if (rows == rows_) return;
    beginInsertRows({}, rows_, rows - 1);
    rows_ = rows;
    endInsertRows();
  }

  [[nodiscard]] int rowCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : rows_; }

  [[nodiscard]] int columnCount(const QModelIndex& parent = {}) const override {
    return parent.isValid() ? 0 : static_cast<int>(columns_.size());
  }

  [[nodiscard]] const Column& column_of(const QModelIndex& index) const { return columns_[index.column()]; }
  [[nodiscard]] bool is_link(const QModelIndex& index) const {
    return column_of(index).follow && column_of(index).value(index.row()).isValid();
  }

  [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override {
    if (!index.isValid()) return {};
    const Column& column = column_of(index);
    switch (role) {
      case kSortRole: return column.value(index.row());
      case kBarRole: return column.bar ? column.bar(index.row()) : 0;
      case Qt::DecorationRole: return column.swatch ? column.swatch(index.row()) : QVariant();
      case Qt::ForegroundRole: return is_link(index) ? QGuiApplication::palette().link() : QVariant();
      case Qt::FontRole: return is_link(index) ? underlined() : QVariant();
      case Qt::TextAlignmentRole:
        return static_cast<int>(Qt::AlignVCenter | (column.format ? Qt::AlignRight : Qt::AlignLeft));
      case Qt::ToolTipRole: return column.format ? QVariant() : plain_tooltip(column.value(index.row()).toString());
      case Qt::DisplayRole: {
        const QVariant value = column.value(index.row());
        return column.format && value.isValid() ? column.format(value.toDouble()) : value.toString();
      }
      default: return {};
    }
  }

  [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
    if (orientation == Qt::Vertical || section < 0 || section >= columnCount()) return {};
    const Column& column = columns_[section];
    if (role == Qt::TextAlignmentRole)
      return static_cast<int>(Qt::AlignVCenter | (column.format ? Qt::AlignRight : Qt::AlignLeft));
    if (role == Qt::ToolTipRole) return plain_tooltip(column.meaning);
    if (role != Qt::DisplayRole) return {};
    return column.format ? column.title + kAfterNumbers : column.title;
  }

 private:
  int rows_ = 0;
  std::vector<Column> columns_;
};

Table::Table(const char* name) : model_(new TableModel(this)), filter_(new RowFilter(this)) {
  setObjectName(name);
  filter_->setSourceModel(model_);
  filter_->setSortRole(kSortRole);
  QTableView::setModel(filter_);
  setItemDelegate(new BarDelegate(this));
  setSelectionBehavior(SelectRows);
  setSelectionMode(SingleSelection);
  setHorizontalScrollMode(ScrollPerPixel);
  setShowGrid(false);
  setWordWrap(false);
  setTabKeyNavigation(false);
  setIconSize({10, 10});
  verticalHeader()->hide();
  verticalHeader()->setMinimumSectionSize(1);
  verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 6);
  horizontalHeader()->setHighlightSections(false);
  horizontalHeader()->setStretchLastSection(true);
  horizontalHeader()->setResizeContentsPrecision(200);
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
  horizontalHeader()->setSortIndicatorClearable(true);
  setSortingEnabled(true);
  connect(this, &Table::clicked, [this](const QModelIndex& index) {
    if (!follow(index)) Q_EMIT picked(filter_->mapToSource(index).row());
  });
  connect(this, &Table::activated, [this](const QModelIndex& index) {
    if (!follow(index)) Q_EMIT opened(filter_->mapToSource(index).row());
  });
}

bool Table::follow(const QModelIndex& shown) {
  const QModelIndex index = filter_->mapToSource(shown);
  if (!model_->is_link(index)) return false;
  const auto act = model_->column_of(index).follow;  // a copy, since it may replace the columns
  act(index.row());
  return true;
}

void Table::set_rows(int rows, std::vector<Column> columns) {
  // Spare width goes to a last column of text, or else to a bar.
  const auto bar = std::ranges::find_if(columns, [](const Column& column) { return column.bar != nullptr; });
  stretched_ = bar != columns.end() && columns.back().format ? static_cast<int>(bar - columns.begin()) : -1;
  horizontalHeader()->setStretchLastSection(stretched_ < 0);
  model_->reset(rows, std::move(columns));
  const int widest = 36 * fontMetrics().averageCharWidth();
  for (int column = 0; column < model_->columnCount(); ++column) {
    const int title =
        fontMetrics().horizontalAdvance(model_->headerData(column, Qt::Horizontal, Qt::DisplayRole).toString());
    setColumnWidth(column, std::max(std::min(sizeHintForColumn(column) + 4, widest), title + 18));
  }
  least_stretched_ = columnWidth(stretched_);
  stretch();
}

void Table::grow(int rows, std::vector<Column> columns) { model_->grow(rows, std::move(columns)); }

void Table::stretch() {
  if (stretched_ < 0) return;
  setColumnWidth(stretched_, std::max(least_stretched_,
                                      columnWidth(stretched_) + viewport()->width() - horizontalHeader()->length()));
}

void Table::resizeEvent(QResizeEvent* event) {
  QTableView::resizeEvent(event);
  stretch();
}

void Table::set_filter(std::function<bool(int)> keeps) { filter_->set(std::move(keeps)); }

std::vector<int> Table::selected_rows() const {
  std::vector<int> rows;
  for (const QModelIndex& index : selectionModel()->selectedRows()) rows.push_back(filter_->mapToSource(index).row());
  return rows;
}

void Table::select(int row) {
  const QModelIndex index = filter_->mapFromSource(model_->index(row, 0));
  selectionModel()->setCurrentIndex(index, QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
  scrollTo(index);
}

void Table::paintEvent(QPaintEvent* event) {
  QTableView::paintEvent(event);
  if (filter_->rowCount() > 0) return;
  QPainter painter(viewport());
  painter.setPen(theme().faint_text);
  painter.drawText(viewport()->rect().adjusted(5, 5, -5, -5), Qt::TextWordWrap, placeholder_);
}

void Table::keyPressEvent(QKeyEvent* event) {
  if (event->matches(QKeySequence::Copy)) return copy_selection();
  const int before = currentIndex().row();
  QTableView::keyPressEvent(event);
  if (currentIndex().row() != before) Q_EMIT picked(filter_->mapToSource(currentIndex()).row());
}

/// As CSV, under the titles, which say whether the times were measured.
void Table::copy_selection() const {
  std::string text;
  const auto add_line = [&](const auto& cell) {
    for (int column = 0; column < filter_->columnCount(); ++column) {
      const QString word = cell(column).toString().trimmed();
      bool is_number = false;
      word.toDouble(&is_number);
      text += (is_number ? word.toStdString() : trace::csv_text(word.toStdString())) +
              (column + 1 < filter_->columnCount() ? "," : "\n");
    }
  };
  add_line([&](int column) { return filter_->headerData(column, Qt::Horizontal); });
  for (const QModelIndex& index : selectionModel()->selectedRows())
    add_line([&](int column) { return index.siblingAtColumn(column).data(); });
  QGuiApplication::clipboard()->setText(QString::fromStdString(text));
}

}  // namespace megaloom::gui
