#pragma once

#include "gui/support/background.h"
#include "gui/support/command.h"
#include "gui/timeline/frame.h"

namespace megaloom::gui {

/// Gets a timeline from `megaloom profile`. A new request replaces the one before.
class Tracer {
 public:
  void trace(const QStringList& profile_command, const std::function<void(SharedTimeline)>& done,
             const Background::Failed& failed);
  void cancel();
  [[nodiscard]] bool is_busy() const { return command_.is_running() || loader_.is_busy(); }

 private:
  Command command_;
  Background loader_;
};

}  // namespace megaloom::gui
