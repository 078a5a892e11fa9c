#include "gui/trials/trials_page.h"

#include <QFileInfo>
#include <QPushButton>

#include "gui/support/text.h"
#include "gui/trials/summaries.h"

namespace megaloom::gui {
namespace {

QString study_headline(const Store& store) {
  const StoredStudy& study = store.study;
  if (study.id == 0) return formatted("{} has no trials yet", store.path);
  if (study.winner == 0) return formatted("No winner yet  ·  {}", study.key.toolchain);
  return formatted("Trial {} won with {:.1f} µs, floor {:.1f}  ·  {}", study.winner, study.winner_us, study.floor_us,
                   study.key.toolchain);
}

}  // namespace

TrialsPage::TrialsPage() {
  study_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
  search_->setPlaceholderText("Filter, as in page_kb=32 o.signal");
  search_->setClearButtonEnabled(true);
  verdict_->addItems({"every verdict", "ok", "failed"});
  trials_->set_placeholder("No trial to list.");
  effects_->set_placeholder("No trial has changed a knob yet.");
  trials_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  compare_->setToolTip("Select two trials with Ctrl, or one to compare with the default");
  QWidget* list =
      column_of({row_of({{search_, 1}, verdict_}), {trials_, 1}, row_of({open_, compare_, {nullptr, 1}})}, {0, 4});
  QWidget* plots = row_of({{convergence_, 1}, {accuracy_, 1}}, {0, 4});
  lay_out(this, QBoxLayout::TopToBottom,
          {study_, headline_, {split(Qt::Horizontal, list, split(Qt::Vertical, plots, effects_)), 1}}, {4, 4});

  connect(study_, &QComboBox::activated, this, [this](int index) {
    is_following_ = false;
    read(chosen_ = store_->studies[index].study.id);
  });
  connect(&watch_, &FileWatch::changed, this, [this] {
    is_stale_ = reader_.is_busy();
    if (!is_stale_) read(store_ ? store_->study.id : 0);
  });
  connect(search_, &QLineEdit::textChanged, this, &TrialsPage::apply_filter);
  connect(verdict_, &QComboBox::currentIndexChanged, this, &TrialsPage::apply_filter);
  connect(trials_->selectionModel(), &QItemSelectionModel::selectionChanged, this, &TrialsPage::take_selection);
  connect(trials_, &Table::opened, this, [this](int row) { Q_EMIT trial_opened(contender(row)); });
  connect(open_, &QPushButton::clicked, this,
          [this] { Q_EMIT trial_opened(contender(trials_->selected_rows().front())); });
  connect(compare_, &QPushButton::clicked, this, &TrialsPage::compare_selected);
  connect(effects_, &Table::picked, this, [this](int row) {
    search_->setText(formatted("{}={}", store_->effects[row].knob, store_->effects[row].value));
  });
  for (Plot* plot : {convergence_, accuracy_}) connect(plot, &Plot::picked, trials_, &Table::select);
  take_selection();
}

void TrialsPage::set_store(const SharedStore& store) {
  reader_.cancel();
  chosen_ = 0;
  is_following_ = false;
  store_.reset();
  watch_.watch(QString::fromStdString(store->path), store->stamp);
  show_store(store);
}

void TrialsPage::follow(const QString& path) {
  if (path != this->path()) set_store(std::make_shared<const Store>(Store{path.toStdString()}));
  is_following_ = true;
}

void TrialsPage::stop_following() {
  if (store_ && QFileInfo::exists(path())) read(store_->study.id);
  is_following_ = false;
}

void TrialsPage::focus_search() { search_->setFocus(); }

void TrialsPage::read(StudyId study) {
  const auto catch_up = [this] {
    if (std::exchange(is_stale_, false)) read(store_->study.id);
  };
  reader_.run([path = store_->path, study,
               before = is_following_ ? store_ : nullptr] { return read_store(path, study, before); },
              [this, catch_up](const SharedStore& store) {
                show_store(store);
                catch_up();
              },
              [this, catch_up](const QString& why) {
                Q_EMIT failed(why);
                catch_up();
              });
}

void TrialsPage::show_store(const SharedStore& store) {
  const SharedStore before = std::exchange(store_, store);
  const auto rows = static_cast<int>(store->trials.size());
  const bool has_only_grown =
      before && before->study.id == store->study.id && !before->trials.empty() && std::ssize(before->trials) <= rows;
  if (has_only_grown) {
    trials_->set_filter({});
    trials_->grow(rows, trial_columns(store));
  } else {
    trials_->set_rows(0, {});
    trials_->set_filter({});
    trials_->set_rows(rows, trial_columns(store));
  }
  apply_filter();
  effects_->set_rows(static_cast<int>(store->effects.size()), effect_columns(store));
  convergence_->set_data(convergence_of(store));
  accuracy_->set_data(accuracy_of(store));
  headline_->set(store->study.id == 0 ? std::nullopt : std::optional(store->study.key.source), study_headline(*store));
  study_->clear();
  for (const Store::Entry& entry : store->studies) {
    study_->addItem(study_title(entry));
    if (entry.study.id == store->study.id) study_->setCurrentIndex(study_->count() - 1);
  }
  take_selection();
  if (std::exchange(chosen_, 0) != 0) Q_EMIT study_chosen(store);
  if (!store->winner_problem.empty()) Q_EMIT failed(to_qt(store->winner_problem));
}

void TrialsPage::apply_filter() {
  const QStringList words = search_->text().split(' ', Qt::SkipEmptyParts);
  const int verdict = verdict_->currentIndex();
  if (words.empty() && verdict == 0) return trials_->set_filter({});
  trials_->set_filter([store = store_, words, verdict](int row) {
    const Trial& trial = store->trials[row];
    const QString text =
        formatted("{} {} {} ", trial.id, to_text(trial.verdict), trial.id == store->study.winner ? "winner" : "") +
        trial_details(trial);
    const auto is_met = [&](const QString& word) {
      // A knob of the plan is matched whole, at its default too: "waves=1" is not "waves=16".
      const auto knob =
          word.endsWith('=') ? trial.knobs.end() : trial.knobs.find(word.section('=', 0, 0).toStdString());
      if (knob != trial.knobs.end() && word.contains('=')) return knob->second == word.section('=', 1).toStdString();
      return text.contains(word, Qt::CaseInsensitive);
    };
    return (verdict == 0 || trial.is_ok() == (verdict == 1)) && std::ranges::all_of(words, is_met);
  });
}

void TrialsPage::take_selection() {
  std::vector<int> rows = trials_->selected_rows();
  std::ranges::sort(rows);
  open_->setEnabled(rows.size() == 1);
  compare_->setEnabled(rows.size() == 1 || rows.size() == 2);
  compare_->setText(rows.size() == 1 ? "Compare with the default" : "Compare two");
  for (Plot* plot : {convergence_, accuracy_}) plot->set_marked(rows);
}

ComparePage::Contender TrialsPage::contender(int row) const {
  const Trial& trial = store_->trials[row];
  return {formatted("trial {}", trial.id), candidate_of(*store_, trial),
          trial.id == store_->study.winner ? store_->winner_timeline : nullptr};
}

void TrialsPage::compare_selected() {
  std::vector<int> rows = trials_->selected_rows();
  const std::vector<Trial>& trials = store_->trials;
  if (rows.size() == 1) {
    const auto plainest = std::ranges::min_element(trials, {}, [](const Trial& trial) { return trial.changes.size(); });
    rows.insert(rows.begin(), static_cast<int>(plainest - trials.begin()));
  }
  const Trial& first = trials[rows[0]];
  const Trial& second = trials[rows[1]];
  const QString times =
      first.is_ok() && second.is_ok()
          ? formatted("Trials, {}: {:.1f} → {:.1f} µs ({:+.1f}%)", to_text(store_->study.key.source), first.scaled_us,
                      second.scaled_us, 100 * (second.scaled_us / first.scaled_us - 1))
          : trial_title(*store_, first) + "; " + trial_title(*store_, second);
  Q_EMIT comparison_wanted({contender(rows[0]), contender(rows[1])}, times);
}

}  // namespace megaloom::gui
