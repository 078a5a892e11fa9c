#include "core/verify/verify.h"

#include <rapidcheck.h>

#include <set>

#include "core/compile.h"
#include "core/ir/print.h"
#include "tests/support/candidates.h"

namespace megaloom::test {
namespace {

Plan small_plan(const Knobs& knobs) { return compile(tiny_model().graph, knobs, {.workers = 4, .batch = 2}); }

std::string flaw_in(const Plan& plan) { return find_flaw(plan).value_or("none"); }

Placement& placement(Plan& plan, const std::string& name) { return plan.memory.tensors[plan.graph.find(name).tensor]; }

/// The verifier's question answered the slow and obvious way: by transitive closure, over every pair of tasks.
class BruteForce {
 public:
  explicit BruteForce(const Plan& plan) : plan_(plan), before_(plan.tasks.size()) {
    std::vector<std::set<TaskId>> before_end(plan.tasks.size());
    for (TaskId later = 0; later < std::ssize(plan.tasks); ++later) {
      // A loader runs ahead of the tasks in its queue.
      const bool starts_early = plan.grids[plan.tasks[later].grid].loader_waits();
      for (TaskId earlier = 0; earlier < later; ++earlier) {
        const bool is_signalled = signals(earlier, later, -1);
        if (!is_signalled && !follows_in_queue(earlier, later)) continue;
        before_end[later].insert(before_end[earlier].begin(), before_end[earlier].end());
        if (is_signalled || !starts_early)
          before_[later].insert(before_end[earlier].begin(), before_end[earlier].end());
      }
      before_end[later].insert(later);
    }
  }

  [[nodiscard]] bool has_race() const {
    for (TaskId later = 0; later < std::ssize(plan_.tasks); ++later) {
      for (TaskId earlier = 0; earlier < later; ++earlier) {
        if (!before_[later].contains(earlier) && conflict(earlier, later)) return true;
      }
    }
    return false;
  }

 private:
  [[nodiscard]] bool follows_in_queue(TaskId earlier, TaskId later) const {
    return std::ranges::any_of(plan_.queues, [&](const auto& queue) {
      return std::ranges::count(queue, earlier) + std::ranges::count(queue, later) == 2;
    });
  }

  /// By a counter or, given a payload, by an in-data event of it.
  [[nodiscard]] bool signals(TaskId from, TaskId to, TensorId payload) const {
    return std::ranges::any_of(plan_.tasks[from].notifies, [&](EventId event) {
      const EventTensor& events = plan_.event_tensors[plan_.events[event].tensor];
      return (events.lowering == Lowering::kCounter ? -1 : events.payload) == payload &&
             std::ranges::count(plan_.tasks[to].waits, event) > 0;
    });
  }

  [[nodiscard]] bool share_memory(TensorId a, TensorId b) const {
    const auto bytes = [this](TensorId tensor) {
      const Placement& at = plan_.memory.tensors[tensor];
      return at.space == Space::kWorkspace ? Interval{at.offset, at.offset + at.row_stride * plan_.target.batch}
                                           : Interval{};
    };
    return a != b && (bytes(a) & bytes(b)).size() > 0;
  }

  [[nodiscard]] bool conflict(TaskId earlier, TaskId later) const {
    for (const Access& first : plan_.grids[plan_.tasks[earlier].grid].accesses) {
      for (const Access& second : plan_.grids[plan_.tasks[later].grid].accesses) {
        if (second.writes() && share_memory(first.tensor, second.tensor)) return true;
        if (!first.writes() || !second.reads() || first.tensor != second.tensor) continue;
        bool meet = true;
        for (std::size_t dim = 0; dim < first.region.size(); ++dim) {
          const int64_t extent = plan_.graph.tensors[first.tensor].shape[dim].at(plan_.target.bounds());
          meet = meet && (first.region[dim].at(plan_.tasks[earlier].at, extent) &
                          second.region[dim].at(plan_.tasks[later].at, extent))
                                 .size() > 0;
        }
        if (meet && !signals(earlier, later, first.tensor)) return true;
      }
    }
    return false;
  }

  const Plan& plan_;
  std::vector<std::set<TaskId>> before_;
};

TEST(Verifier, CatchesARemovedEventExactlyWhenItBreaksAnOrdering) {
  int broken = 0;
  int harmless = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const Target target = {.workers = 1 + static_cast<int>(seed % 5), .batch = 1 + static_cast<int>(seed % 2)};
    const Plan valid =
        random_plan(tiny_model(random_model(random)).cut(1).graph, target, {{"attention.splits", "2"}}, random);
    ASSERT_FALSE(BruteForce(valid).has_race()) << "seed " << seed;
    for (int attempt = 0; attempt < 6; ++attempt) {
      const auto event = static_cast<EventId>(random() % valid.events.size());
      Plan plan = valid;
      for (Task& task : plan.tasks) std::erase(task.waits, event);
      const bool races = BruteForce(plan).has_race();
      EXPECT_EQ(find_flaw(plan).has_value(), races)
          << "seed " << seed << ", without " << event_name(plan, event) << ": " << flaw_in(plan);
      ++(races ? broken : harmless);
    }
  }
  EXPECT_GT(broken, 50);
  EXPECT_GT(harmless, 5);
}

TEST(Verifier, AcceptsEveryPlanOfRandomShapesAndKnobs) {
  setenv("RC_PARAMS", "seed=1 max_success=60", 0);
  EXPECT_TRUE(rc::check([] {
    const auto any = [](int least, int end) { return *rc::gen::resize(100, rc::gen::inRange(least, end)); };
    std::mt19937 random(any(0, 1 << 30));
    const Target target = {.workers = any(1, 140), .batch = any(1, any(0, 2) == 0 ? 9 : 129), .context = any(1, 4096)};
    RC_ASSERT(flaw_in(random_plan(tiny_model(random_model(random)).graph, target, {}, random)) == "none");
  }));
}

TEST(Verifier, FindsAProducerQueuedBehindItsConsumer) {
  for (const char* signal : {"data", "counter"}) {
    Plan plan = small_plan({{"signal", signal}});
    std::ranges::reverse(plan.queues[1]);
    EXPECT_TRUE(contains(flaw_in(plan), "deadlock"));
  }
}

TEST(Verifier, FindsLostAndRepeatedTasks) {
  Plan plan = small_plan({});
  plan.queues[0].push_back(plan.queues[1].back());
  EXPECT_TRUE(contains(flaw_in(plan), "queued twice"));
  plan.queues[0].pop_back();
  plan.queues[1].pop_back();
  EXPECT_TRUE(contains(flaw_in(plan), "in no queue"));
}

TEST(Verifier, FindsACountThatFiresEarly) {
  Plan plan = small_plan({{"signal", "counter"}});
  --plan.events[0].count;
  EXPECT_TRUE(contains(flaw_in(plan), "event embed[0] expects 1 notifications and gets 2"));
}

TEST(Verifier, FindsABufferReusedUnderAReader) {
  Plan plan = small_plan({{"signal", "counter"}});
  placement(plan, "layers.0.gate_up").offset = placement(plan, "layers.0.o").offset;
  EXPECT_TRUE(contains(flaw_in(plan), "layers.0.gate_up may overwrite layers.0.o"));
}

TEST(Verifier, KnowsThatAPayloadMustBePolledAndPoisonedAgain) {
  Plan plan = small_plan({});
  Plan shared = plan;
  placement(shared, "layers.1.o") = placement(shared, "layers.0.o");
  EXPECT_TRUE(contains(flaw_in(shared), "may overwrite"));
  Plan unpoisoned = plan;
  unpoisoned.memory.mailbox_row_bytes -= 128;
  EXPECT_TRUE(contains(flaw_in(unpoisoned), "outside its buffer"));
  placement(plan, "layers.0.o").space = Space::kWorkspace;
  EXPECT_TRUE(contains(flaw_in(plan), "may read layers.0.o before"));
}

TEST(Verifier, FindsWrongRegions) {
  const auto flaw_with = [](const std::function<void(std::vector<Access>&)>& change) {
    Plan plan = small_plan({});
    change(std::ranges::find(plan.grids, "layers.0.qkv", &TaskGrid::name)->accesses);
    return flaw_in(plan);
  };
  EXPECT_TRUE(contains(flaw_with([](auto& all) { all[1].mode = AccessMode::kStream; }), "which this step computes"));
  EXPECT_TRUE(contains(flaw_with([](auto& all) { all[2].region[1] = Span::all(); }), "writes too"));
  EXPECT_TRUE(contains(flaw_with([](auto& all) { all[2].region[1].limit -= 8; }), "that nothing writes"));
}

}  // namespace
}  // namespace megaloom::test
