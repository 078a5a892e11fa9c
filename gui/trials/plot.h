#pragma once

#include <QWidget>
#include <functional>

namespace megaloom::gui {

/// A scatter plot with a line. Points past the top sit on its edge.
class Plot : public QWidget {
  Q_OBJECT

 public:
  struct Point {
    QPointF at;
    int row = 0;
    bool has_failed = false;
  };
  struct Data {
    QString title;
    QString x_label;
    QRectF range;
    std::vector<Point> points;
    QPolygonF line;
    bool is_predicted = false;  ///< hollow points, in the colour of predictions
    QString note;               ///< shown if there are no points
    std::function<QString(int row)> describe;
  };

  explicit Plot(const char* name);

  void set_data(Data plotted);
  void set_marked(std::vector<int> rows);
  [[nodiscard]] const Data& plotted() const { return data_; }
  [[nodiscard]] QPointF position_of(QPointF at) const;

 Q_SIGNALS:
  void picked(int row);

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;

 private:
  [[nodiscard]] QRectF area() const;
  [[nodiscard]] const Point* point_near(QPointF position) const;
  void paint_axes(QPainter& painter) const;
  void paint_points(QPainter& painter) const;

  Data data_;
  std::vector<int> marked_;
};

}  // namespace megaloom::gui
