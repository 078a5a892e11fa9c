#include "gui/views/source_view.h"

#include <QDirIterator>
#include <QEvent>
#include <QJsonDocument>
#include <QRegularExpression>
#include <QSyntaxHighlighter>
#include <QTemporaryDir>

#include "gui/support/text.h"
#include "gui/support/theme.h"

namespace megaloom::gui {
namespace {

class CudaHighlighter : public QSyntaxHighlighter {
 public:
  explicit CudaHighlighter(QPlainTextEdit* editor) : QSyntaxHighlighter(editor->document()) {
    editor->installEventFilter(this);
  }

 protected:
  void highlightBlock(const QString& line) override {
    static const QRegularExpression kTokens(
        R"((//.*|^# .*)|("[^"]*"|\b\d[\w.']*)|(^#\w+|\b(?:__\w+__|auto|bool|break|case|char|class|const|constexpr|default|else|)"
        R"(extern|false|float|for|if|inline|int|namespace|return|static|struct|switch|template|true|unsigned|using|void|while)\b))");
    const std::array colours = {theme().faint_text, theme().error, theme().accent};
    for (const QRegularExpressionMatch& match : kTokens.globalMatch(line)) {
      setFormat(static_cast<int>(match.capturedStart()), static_cast<int>(match.capturedLength()),
                colours.at(match.lastCapturedIndex() - 1));
    }
  }

  bool eventFilter(QObject* /*editor*/, QEvent* event) override {
    if (event->type() == QEvent::PaletteChange) rehighlight();
    return false;
  }
};

QMap<QString, QString> read_sources(const QDir& folder) {
  QMap<QString, QString> files;
  for (QDirIterator next(folder.path(), {"*.cu", "*.cuh", "*.txt"}, QDir::Files, QDirIterator::Subdirectories);
       next.hasNext();) {
    QFile file(next.next());
    if (file.open(QIODevice::ReadOnly))
      files[folder.relativeFilePath(file.fileName()).remove("include/codegen/")] = QString::fromUtf8(file.readAll());
  }
  return files;
}

}  // namespace

SourceView::SourceView() {
  lay_out(this, QBoxLayout::TopToBottom, {row_of({file_, {resources_, 1}, search_}, {4, 10}), {text_, 1}});
  file_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  search_->setPlaceholderText("Find");
  new CudaHighlighter(text_);
  connect(file_, &QComboBox::activated, this, &SourceView::show_file);
  connect(search_, &QLineEdit::returnPressed, this, [this] {
    if (text_->find(search_->text())) return;
    text_->moveCursor(QTextCursor::Start);
    text_->find(search_->text());
  });
}

void SourceView::set_candidate(const Candidate& candidate) {
  compiler_.abandon();
  reader_.cancel();
  pending_ = candidate;
  if (isVisible()) compile();
}

void SourceView::focus_search() { search_->setFocus(); }

void SourceView::showEvent(QShowEvent* /*event*/) { compile(); }

void SourceView::compile() {
  const std::optional<Candidate> candidate = std::exchange(pending_, std::nullopt);
  if (!candidate) return;
  files_.clear();
  show_file();
  resources_->setText("Compiling the trace's workload with its knobs…");
  const auto folder = std::make_shared<QTemporaryDir>();
  compiler_.start(
      candidate->command("compile", candidate->predicted() << "--json"
                                                           << "-o" << folder->path()),
      [this, folder](const Outcome& outcome) {
        if (!outcome.is_ok())
          return resources_->setText("A trace holds no source, and its plan does not compile here: " + outcome.error);
        reader_.run([folder] { return read_sources(folder->path()); },
                    [this, report = QJsonDocument::fromJson(outcome.output)](QMap<QString, QString> files) {
                      const QString wanted = files.contains(file_->currentText()) ? file_->currentText() : "kernel.cu";
                      files_ = std::move(files);
                      file_->clear();
                      file_->addItems(QStringList{"kernel.cu", "plan.txt"} + files_.keys().filter(".cuh"));
                      file_->setCurrentText(wanted);
                      resources_->setText(formatted("{} registers, {} bytes spilled, {} of stack, {} of shared memory",
                                                    report["registers"].toInt(), report["spill_bytes"].toInt(),
                                                    report["stack_bytes"].toInt(), report["shared_bytes"].toInt()));
                      show_file();
                    });
      });
}

void SourceView::show_file() { text_->setPlainText(files_.value(file_->currentText())); }

}  // namespace megaloom::gui
