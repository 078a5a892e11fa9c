#pragma once

#include <QStringList>

#include "db/trial.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// A workload at one shape, with its pinned knobs: all that the command line needs to compile it.
struct Candidate {
  static constexpr int kUsualContext = 128;

  std::string workload;
  int layers = 0;
  Precision precision;
  int batch = 1;
  bool is_prompt = false;  ///< the batch is one prompt's tokens
  int context = kUsualContext;
  std::string routing;  ///< a distribution or a file; none for the default
  Knobs pinned;
  std::string card = "h100";  ///< to predict for
  bool is_stored = false;     ///< `pinned` is every knob of a file, and this version may lack some
  SharedTimeline costs;       ///< that predictions start from, in place of the card's

  /// The subcommand, these as its flags, then `more`.
  [[nodiscard]] QStringList command(const char* name, const QStringList& more = {}) const;
  [[nodiscard]] QStringList predicted() const { return {"--target", QString::fromStdString(card)}; }
  bool operator==(const Candidate&) const = default;
};

/// Whether a trace's costs are a measurement's: its own, or those that it was predicted from.
bool has_measured_costs(const trace::Trace& trace);

/// With the trace's costs, if they are measured. A trace does not hold a recorded routing, so that becomes the default.
Candidate candidate_of(const SharedTimeline& timeline);
/// Writes a recorded routing to the cache folder.
Candidate candidate_of(const StoredStudy& study, const Trial& trial);

}  // namespace megaloom::gui
