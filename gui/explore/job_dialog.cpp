#include <QClipboard>
#include <QComboBox>
#include <QDialog>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QGuiApplication>
#include <QSpinBox>

#include "gui/explore/job_panel.h"
#include "gui/explore/remote.h"
#include "gui/support/text.h"

namespace megaloom::gui {
namespace {

using Kind = Job::Kind;

/// A name in the working folder that overwrites nothing.
QString free_name(const Candidate& candidate, const char* ending) {
  const QString stem = QDir(QString::fromStdString(candidate.workload)).dirName();
  QString name = stem + ending;
  for (int copy = 2; QFileInfo::exists(name); ++copy) name = stem + "-" + QString::number(copy) + ending;
  return name;
}

bool has_gpu_driver() { return QFileInfo::exists("/dev/nvidiactl") || QFileInfo::exists("/dev/dxg"); }

/// Shows the command as it changes.
class JobDialog : public QDialog {
 public:
  JobDialog(QWidget* parent, Kind kind, Candidate candidate, QString database)
      : QDialog(parent), kind_(kind), candidate_(std::move(candidate)), database_(std::move(database)) {
    auto* form = new QFormLayout(this);
    auto* browse_button = new QPushButton("Browse…");
    browse_button->setAutoDefault(false);
    QWidget* output_row = row_of({{output_, 1}, browse_button});
    device_->addItems({"The GPU: measured", formatted("The simulator of {}: predicted", candidate_.card)});
    remote_->setText(last_remote());
    remote_->setPlaceholderText("this machine, or through a command: ssh gpu-box megaloom");
    remote_->setToolTip("A command that starts Megaloom on another machine, and asks for no password.");
    const auto choose_device = [this] { device_->setCurrentIndex(has_gpu_driver() || !remote().isEmpty() ? 0 : 1); };
    connect(remote_, &QLineEdit::textEdited, this, choose_device);
    choose_device();
    form->addRow("Run on", remote_);
    budget_->setRange(1, 1'000'000);
    budget_->setValue(60);
    budget_->setSuffix(" s");
    if (kind == Kind::kMeasure) {
      setWindowTitle("Measure on the GPU");
      output_->setText(free_name(candidate_, ".trace"));
      form->addRow("Save the trace as", output_row);
    } else if (kind == Kind::kTune) {
      setWindowTitle("Tune");
      output_->setText(database_.isEmpty() ? "megaloom.db" : database_);
      knobs_->addItem("Search them all");
      if (!candidate_.pinned.empty()) knobs_->addItem("Keep the edited ones, and search the rest");
      form->addRow("Database", output_row);
      form->addRow("Time on", device_);
      form->addRow("Budget", budget_);
    } else {
      setWindowTitle("Export a bundle");
      output_->setText(free_name(candidate_, "-bundle"));
      knobs_->addItem("As they are in Explore");
      if (!database_.isEmpty()) knobs_->addItem("The winners in " + QFileInfo(database_).fileName());
      form->addRow("New folder", output_row);
      form->addRow("Check on", device_);
    }
    if (knobs_->count() > 0) form->addRow("Knobs", knobs_);
    for (QWidget* field : std::initializer_list<QWidget*>{device_, budget_, knobs_})
      field->setVisible(form->indexOf(field) >= 0);

    command_->setMinimumWidth(72 * command_->fontMetrics().averageCharWidth());
    command_->setFixedHeight(5 * command_->fontMetrics().lineSpacing() + 12);
    form->addRow(command_);
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    QPushButton* start = buttons->addButton("Start", QDialogButtonBox::AcceptRole);
    start->setObjectName("start");
    QPushButton* copy = buttons->addButton("Copy the command", QDialogButtonBox::ResetRole);
    copy->setObjectName("copy");
    form->addRow(buttons);
    buttons->button(QDialogButtonBox::Cancel)->setIcon({});
    output_->setFocus();
    start->setDefault(true);

    const auto refresh = [this, start] {
      command_->setPlainText(command_line(job().arguments));
      start->setEnabled(!output_->text().trimmed().isEmpty());
    };
    for (QLineEdit* field : {output_, remote_}) connect(field, &QLineEdit::textChanged, this, refresh);
    connect(budget_, &QSpinBox::valueChanged, this, refresh);
    for (QComboBox* box : {device_, knobs_}) connect(box, &QComboBox::currentIndexChanged, this, refresh);
    connect(browse_button, &QPushButton::clicked, this, &JobDialog::browse);
    connect(copy, &QPushButton::clicked, this,
            [this] { QGuiApplication::clipboard()->setText(command_line(job().arguments)); });
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    refresh();
  }

  [[nodiscard]] QString remote() const { return remote_->text().trimmed(); }

  [[nodiscard]] Job job() const {
    QString output = output_->text().trimmed();
    if (output.startsWith("~/")) output.replace(0, 1, QDir::homePath());
    const bool on_gpu = kind_ == Kind::kMeasure || device_->currentIndex() == 0;
    const QStringList device =
        remote_flags(remote()) + (on_gpu ? QStringList{"--device", "cuda"} : candidate_.predicted());
    Candidate wanted = candidate_;
    if (kind_ == Kind::kMeasure)
      return {kind_, wanted.command("profile", device + QStringList{"--no-advice", "-o", output}), output};
    if (kind_ == Kind::kTune) {
      if (knobs_->currentIndex() == 0) wanted.pinned.clear();
      return {
          kind_,
          wanted.command("tune", device + QStringList{"--db", output, "--budget", formatted("{}s", budget_->value())}),
          output, budget_->value()};
    }
    if (knobs_->currentIndex() == 0)
      return {kind_, wanted.command("export", device + QStringList{"-o", output}), output};
    wanted = {.workload = wanted.workload, .layers = wanted.layers, .precision = wanted.precision};
    return {kind_, wanted.command("export", device + QStringList{"--db", database_, "-o", output}), output};
  }

 private:
  void browse() {
    const QString chosen = QFileDialog::getSaveFileName(
        this, windowTitle(), output_->text(), {}, nullptr,
        kind_ == Kind::kMeasure ? QFileDialog::Options() : QFileDialog::DontConfirmOverwrite);
    if (!chosen.isEmpty()) output_->setText(chosen);
  }

  Kind kind_;
  Candidate candidate_;
  QString database_;
  QLineEdit* output_ = named<QLineEdit>("output", this);
  QLineEdit* remote_ = named<QLineEdit>("remote", this);
  QComboBox* device_ = named<QComboBox>("device", this);
  QSpinBox* budget_ = named<QSpinBox>("budget", this);
  QComboBox* knobs_ = named<QComboBox>("which knobs", this);
  QPlainTextEdit* command_ = code_view("command", QPlainTextEdit::WidgetWidth);
};

}  // namespace

void ask_for_job(QWidget* parent, Kind kind, const Candidate& candidate, const QString& database,
                 const std::function<void(const Job&)>& start) {
  auto* dialog = new JobDialog(parent, kind, candidate, database);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  QObject::connect(dialog, &QDialog::accepted, parent, [dialog, start] {
    remember_remote(dialog->remote());
    start(dialog->job());
  });
  dialog->open();
}

}  // namespace megaloom::gui
