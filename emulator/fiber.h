#pragma once

#include <boost/context/fiber.hpp>
#include <functional>
#include <span>

namespace megaloom::emulator {

/// A function that can pause, on a stack that the caller owns. Switches are announced to AddressSanitizer.
class Fiber {
 public:
  Fiber(std::span<char> stack, std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs the body until it pauses or ends.
  void resume();
  /// From inside the body.
  void pause();
  [[nodiscard]] bool finished() const { return !inside_; }

 private:
  struct Abandoned {};

  boost::context::fiber run(boost::context::fiber&& caller);

  std::span<char> stack_;
  std::function<void()> body_;
  boost::context::fiber inside_;
  boost::context::fiber outside_;
  bool abandoned_ = false;
  const void* outer_stack_ = nullptr;
  std::size_t outer_size_ = 0;
};

}  // namespace megaloom::emulator
