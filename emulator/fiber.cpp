#include "emulator/fiber.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace megaloom::emulator {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr auto kStartSwitch = __sanitizer_start_switch_fiber;
constexpr auto kFinishSwitch = __sanitizer_finish_switch_fiber;
constexpr auto kUnpoison = __asan_unpoison_memory_region;
#else
constexpr auto kStartSwitch = [](void**, const void*, std::size_t) {};
constexpr auto kFinishSwitch = [](void*, const void**, std::size_t*) {};
constexpr auto kUnpoison = [](const void*, std::size_t) {};
#endif

struct BorrowedStack {
  std::span<char> memory;

  [[nodiscard]] boost::context::stack_context allocate() const {
    kUnpoison(memory.data(), memory.size());  // its last user's outermost frames never returned
    boost::context::stack_context stack;
    stack.size = memory.size();
    stack.sp = memory.data() + memory.size();
    return stack;
  }
  static void deallocate(boost::context::stack_context& /*stack*/) {}
};

}  // namespace

Fiber::Fiber(std::span<char> stack, std::function<void()> body)
    : stack_(stack),
      body_(std::move(body)),
      inside_(std::allocator_arg, BorrowedStack{stack},
              [this](boost::context::fiber&& caller) { return run(std::move(caller)); }) {}

// Boost would unwind an unfinished fiber itself, but without telling the sanitizer.
Fiber::~Fiber() {
  abandoned_ = true;
  if (!finished()) resume();
}

void Fiber::resume() {
  void* saved = nullptr;
  kStartSwitch(&saved, stack_.data(), stack_.size());
  inside_ = std::move(inside_).resume();
  kFinishSwitch(saved, nullptr, nullptr);
}

void Fiber::pause() {
  void* saved = nullptr;
  kStartSwitch(&saved, outer_stack_, outer_size_);
  outside_ = std::move(outside_).resume();
  kFinishSwitch(saved, &outer_stack_, &outer_size_);
  if (abandoned_) throw Abandoned{};
}

boost::context::fiber Fiber::run(boost::context::fiber&& caller) {
  kFinishSwitch(nullptr, &outer_stack_, &outer_size_);
  outside_ = std::move(caller);
  try {
    if (!abandoned_) body_();
  } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): unwinding was the purpose
  }
  kStartSwitch(nullptr, outer_stack_, outer_size_);
  return std::move(outside_);
}

}  // namespace megaloom::emulator
