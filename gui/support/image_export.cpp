#include "gui/support/image_export.h"

#include <QBuffer>
#include <QPainter>
#include <QSvgGenerator>
#include <QWidget>

#include "core/support/outputs.h"

namespace megaloom::gui {

void save_image(QWidget& widget, const QString& path) {
  QBuffer bytes;
  bytes.open(QIODevice::WriteOnly);
  if (path.endsWith(".svg", Qt::CaseInsensitive)) {
    QSvgGenerator svg;
    svg.setOutputDevice(&bytes);
    svg.setSize(widget.size());
    svg.setViewBox(widget.rect());
    svg.setResolution(widget.logicalDpiY());
    svg.setTitle("Megaloom");
    svg.setDescription("");
    QPainter painter(&svg);
    widget.render(&painter);
  } else {
    widget.grab().save(&bytes, "PNG");
  }
  write_output(path.toStdString(), {bytes.data().constData(), static_cast<std::size_t>(bytes.size())});
}

}  // namespace megaloom::gui
