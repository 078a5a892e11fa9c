// A round of orders is a folder: a script, a file of orders for each task of the array, and a file for each answer,
// which a task publishes by rename. So only the tuner ever writes the database, and a task that dies loses only what it
// had not finished.

#include <unistd.h>

#include <cstring>
#include <mutex>
#include <sstream>
#include <thread>

#include "codegen/embedded.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/numbers.h"
#include "core/support/process.h"
#include "core/support/text.h"
#include "tuner/trials/executor.h"

namespace megaloom {
namespace fs = std::filesystem;
namespace {

/// Names a question: whoever asks it again, in this run or a later one, finds the answer.
std::string answer_name(Order order) {
  order.hopeless = 0;
  return fingerprint(generator_fingerprint() + encode(std::vector{order})) + ".answer";
}

using Clock = std::chrono::steady_clock;

/// How long after its job has ended an answer may still appear. NFS clients cache a folder for up to a minute.
Clock::duration visibility_delay() {
  constexpr const char* kVariable = "MEGALOOM_NFS_DELAY";
  return std::chrono::seconds(parse_number(kVariable, environment(kVariable).value_or("75"), 0, 86400));
}

/// A job array that sbatch took.
class SlurmJob {
 public:
  /// From what sbatch --parsable prints: "ID" or "ID;CLUSTER".
  explicit SlurmJob(const std::string& printed) {
    std::istringstream words(printed);
    std::getline(words, id_, ';') >> cluster_;
    id_.erase(std::min(id_.find_first_not_of("0123456789"), id_.size()));
  }

  [[nodiscard]] const std::string& id() const { return id_; }
  void cancel() const { ask({"scancel", id_}, std::chrono::seconds(10)); }

  /// When it was seen to have ended. Others share the controller, so it is asked ever more rarely.
  std::optional<Clock::time_point> ended() {
    if (ended_ || Clock::now() - polled_ < interval_) return ended_;
    if (!is_listed()) ended_ = Clock::now();
    polled_ = Clock::now();
    interval_ = std::min<Clock::duration>(2 * interval_, std::chrono::minutes(1));
    return ended_;
  }

 private:
  /// A controller that does not reply is asked again later.
  [[nodiscard]] bool is_listed() const {
    const Finished listed = ask({"squeue", "--noheader", "--format=%i", "--jobs=" + id_}, std::chrono::minutes(1));
    if (listed.exit_code == 127)
      throw EnvironmentError("squeue was not found; run this on a node that can submit to Slurm");
    if (listed.exit_code != 0) return listed.errors.find("Invalid job id") == std::string::npos;
    return ("\n" + listed.output).find("\n" + id_) !=
           std::string::npos;  // a cluster's name is printed even with no job
  }

  /// Without the variables by which a user filters what these commands see.
  Finished ask(std::vector<std::string> command, std::chrono::seconds limit) const {  // NOLINT(modernize-use-nodiscard)
    if (!cluster_.empty()) command.insert(command.begin() + 1, "--clusters=" + cluster_);
    for (char* const* setting = environ; *setting != nullptr; ++setting) {
      const std::string name(*setting, std::strcspn(*setting, "="));
      if (name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_")) command.insert(command.begin(), {"-u", name});
    }
    command.insert(command.begin(), "/usr/bin/env");
    return run_process(command, limit).value_or(Finished{127});
  }

  std::string id_;
  std::string cluster_;
  Clock::time_point polled_ = Clock::now();
  Clock::duration interval_ = std::chrono::seconds(5);
  std::optional<Clock::time_point> ended_;
};

class SlurmExecutor : public Executor {
 public:
  SlurmExecutor(ExecutorSettings settings, const fs::path& folder, std::vector<std::string> sbatch_arguments)
      : settings_(std::move(settings)),
        shards_(settings_.jobs > 0 ? settings_.jobs : 4),
        folder_(fs::absolute(folder)),
        rounds_(folder_ / fmt::format("rounds-{}", getpid())),
        sbatch_arguments_(std::move(sbatch_arguments)) {}
  ~SlurmExecutor() override {
    SlurmExecutor::abandon();
    forget_delivered();
    std::error_code ignored;
    fs::remove_all(rounds_, ignored);
    fs::remove(folder_, ignored);  // unless it holds answers that nobody has asked for yet
  }

  [[nodiscard]] bool has_room() const override { return !job_ && orders_.size() < kOrdersPerShard * shards_; }
  void submit(Order order) override { orders_.push_back(std::move(order)); }

  std::vector<Answer> collect() override {
    forget_delivered();
    // Asked first: an answer that is published between the two looks must not count as lost.
    const std::optional<Clock::time_point> ended = job_ ? job_->ended() : std::nullopt;
    const bool has_ended = ended && Clock::now() - *ended >= delay_;
    std::vector<Answer> answers = take_published();
    // A round also ends with its last answer, or an order that comes next would count as lost in it.
    if (has_ended || orders_.empty()) end_round(answers);
    if (!answers.empty()) return answers;
    if (!job_ && !orders_.empty()) start_round();
    if (job_ && Clock::now() - progress_ > kLongestSilence)
      throw EnvironmentError("Slurm job {} has done nothing for a day", job_->id());
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return {};
  }

  void abandon() override {
    const std::scoped_lock lock(job_mutex_);
    if (job_) job_->cancel();
  }

 private:
  static constexpr std::size_t kOrdersPerShard = 16;
  static constexpr std::chrono::hours kLongestSilence{24};

  void start_round() {
    round_ = rounds_ / std::to_string(++round_count_);  // a node may still have an earlier round's files cached
    make_folder(round_);
    const std::size_t tasks = std::min(shards_, orders_.size());
    std::vector<std::vector<Order>> shares(tasks);
    for (std::size_t index = 0; index < orders_.size(); ++index) shares[index % tasks].push_back(orders_[index]);
    for (std::size_t task = 0; task < tasks; ++task) write_file(round_ / std::to_string(task), encode(shares[task]));
    write_file(round_ / "task.sh", fmt::format("#!/bin/sh\norders={}/$SLURM_ARRAY_TASK_ID\nexec {} worker --orders "
                                               "\"$orders\" --timeout {:f} >\"$orders.log\" 2>&1\n",
                                               shell_quoted(round_.string()), shell_quoted(settings_.program.string()),
                                               settings_.timeout.count()));

    std::vector<std::string> command = {"sbatch",
                                        "--parsable",
                                        "--job-name=megaloom",
                                        "--output=/dev/null",
                                        "--no-requeue",
                                        fmt::format("--array=0-{}", tasks - 1)};
    const auto asks_for_gpus = [](const std::string& word) {
      return word.starts_with("--gpus") || word.starts_with("--gres") || word.starts_with("-G");
    };
    if (orders_[0].backend.is_gpu() && std::ranges::none_of(sbatch_arguments_, asks_for_gpus))
      command.emplace_back("--gpus=1");
    command.insert(command.end(), sbatch_arguments_.begin(), sbatch_arguments_.end());
    command.push_back(round_ / "task.sh");
    const std::optional<Finished> submitted = run_process(command);
    if (!submitted) throw EnvironmentError("sbatch was not found; run this on a node that can submit to Slurm");
    const SlurmJob job(submitted->output);
    if (submitted->exit_code != 0 || job.id().empty())
      throw EnvironmentError("sbatch refused the job: {}", submitted->errors);
    const std::scoped_lock lock(job_mutex_);
    job_ = job;
    progress_ = Clock::now();
    answered_ = 0;
  }

  std::vector<Answer> take_published() {
    std::error_code ignored;
    const fs::directory_iterator opened(folder_, ignored);  // which makes NFS check its cache of the folder
    std::vector<Answer> answers;
    std::erase_if(orders_, [&](const Order& order) {
      const fs::path path = folder_ / answer_name(order);
      const std::optional<std::string> bytes = read_file(path);
      if (!bytes) return false;
      delivered_.push_back(path);
      if (answered_ == 0) first_wait_ = Clock::now() - progress_;
      answers.emplace_back(decode_answer(*bytes)).prepared_seconds = first_wait_.count();
      progress_ = Clock::now();
      ++answered_;
      return true;
    });
    for (const Answer& answer : answers) {
      if (!answer.error.empty()) throw Error(answer.failure, answer.error);
    }
    return answers;
  }

  void end_round(std::vector<Answer>& answers) {
    const std::scoped_lock lock(job_mutex_);
    const std::string ended = job_ ? job_->id() : "";
    job_.reset();
    barren_rounds_ = answered_ == 0 && !orders_.empty() ? barren_rounds_ + 1 : 0;
    if (orders_.empty()) return;
    if (barren_rounds_ == 3) {
      throw EnvironmentError("three Slurm jobs in a row gave no answer; do the nodes see {}? Job {} said: {}",
                             folder_.string(), ended, read_file(round_ / "0.log").value_or("nothing").substr(0, 300));
    }
    notice(fmt::format("Slurm job {} ended with {} orders unfinished", ended, orders_.size()));
    for (Order& order : std::exchange(orders_, {})) answers.push_back({std::move(order)});
  }

  /// The caller has stored them by the time that it comes back.
  void forget_delivered() {
    std::error_code ignored;
    for (const fs::path& path : std::exchange(delivered_, {})) fs::remove(path, ignored);
  }

  ExecutorSettings settings_;
  std::size_t shards_;
  fs::path folder_;
  fs::path rounds_;
  fs::path round_;
  Clock::duration delay_ = visibility_delay();
  std::vector<std::string> sbatch_arguments_;
  std::vector<Order> orders_;  ///< without an answer
  std::vector<fs::path> delivered_;
  std::mutex job_mutex_;
  std::optional<SlurmJob> job_;  ///< that is out
  Clock::time_point progress_ = Clock::now();
  std::chrono::duration<double> first_wait_{};  ///< from a round's submission until its first answer
  int round_count_ = 0;
  int answered_ = 0;
  int barren_rounds_ = 0;
};

}  // namespace

std::unique_ptr<Executor> run_on_slurm(const ExecutorSettings& settings, const fs::path& folder,
                                       const std::vector<std::string>& sbatch_arguments) {
  return std::make_unique<SlurmExecutor>(settings, folder, sbatch_arguments);
}

void serve_shard(const ExecutorSettings& settings, const fs::path& orders) {
  const std::optional<std::string> bytes = read_file(orders);
  if (!bytes) throw InputError("{}: cannot be read", orders.string());
  const std::vector<Order> share = decode_orders(*bytes);
  const auto publish = [&](const Order& order, const Answer& answer) {
    write_file(orders.parent_path().parent_path().parent_path() / answer_name(order), encode(answer));
  };
  ExecutorSettings one_gpu = settings;
  one_gpu.jobs = 1;
  const std::unique_ptr<Executor> executor = run_locally(one_gpu);
  for (const Order& order : share) executor->submit(order);
  try {
    for (std::size_t answered = 0; answered < share.size();) {
      for (const Answer& answer : executor->collect()) {
        publish(answer.order, answer);
        ++answered;
      }
    }
  } catch (const Error& error) {
    publish(share.back(), {.order = share.back(), .error = error.what(), .failure = error.failure()});
    throw;
  }
}

}  // namespace megaloom
