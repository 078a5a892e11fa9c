#include "gui/support/background.h"

#include <QCoreApplication>
#include <QThreadPool>

#include "gui/support/text.h"

namespace megaloom::gui {

void Background::start(std::function<Report()> job, Failed failed) {
  // A job that waits for a locked database must not hold up the others.
  constexpr int kLeastThreads = 16;
  QThreadPool& pool = *QThreadPool::globalInstance();
  pool.setMaxThreadCount(std::max(pool.maxThreadCount(), kLeastThreads));

  is_running_ = std::make_shared<bool>(true);
  pool.start([job = std::move(job), failed = std::move(failed), ticket = std::weak_ptr(is_running_)] {
    const auto failure = [&](const QString& why) -> Report {
      return [failed, why] {
        if (failed) failed(why);
      };
    };
    Report report;
    try {
      if (!ticket.expired()) report = job();
    } catch (const std::bad_alloc&) {
      report = failure("This machine has too little memory for that.");
    } catch (const std::exception& error) {
      report = failure(to_qt(error.what()));
    }
    QMetaObject::invokeMethod(QCoreApplication::instance(), [ticket, report = std::move(report)] {
      if (ticket.expired()) return;
      *ticket.lock() = false;
      report();
    });
  });
}

}  // namespace megaloom::gui
