#pragma once

#include <QString>
#include <functional>
#include <memory>

namespace megaloom::gui {

/// Keeps work off the window's thread. Only the newest job reports back, and none does once this is gone.
class Background {
 public:
  using Failed = std::function<void(const QString& why)>;

  /// `work` must own whatever it reads. `done` gets its result, or `failed` its error, on the window's thread.
  template <class Work, class Done>
  void run(Work work, Done done, Failed failed = {}) {
    start(
        [work = std::move(work), done = std::move(done)]() -> Report {
          return [done, result = std::make_shared<decltype(work())>(work())] { done(std::move(*result)); };
        },
        std::move(failed));
  }

  void cancel() { is_running_ = std::make_shared<bool>(false); }
  [[nodiscard]] bool is_busy() const { return *is_running_; }

 private:
  using Report = std::function<void()>;
  void start(std::function<Report()> job, Failed failed);

  std::shared_ptr<bool> is_running_ = std::make_shared<bool>(false);  ///< a job holds its own weakly
};

}  // namespace megaloom::gui
