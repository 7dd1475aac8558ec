// Shows on stderr what a long command is doing.
#pragma once

#include <string>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// On a terminal, each step has one line that shows its elapsed time and its latest output.
// Elsewhere, all output is printed. This class is thread-safe.
class Progress {
 public:
  Progress();

  // Ends the current step and begins `step`. Does nothing if `step` is already the current step.
  void begin(const std::string& step);
  void output(std::string_view line);
  // Prints text that stays on the screen.
  void notice(std::string_view text);
  // Redraws the current step's line with the elapsed time.
  void tick();
  void end(bool succeeded);

 private:
  // The caller of these two functions must hold mutex_.
  std::string heading() const;
  void close(bool succeeded);

  const bool on_terminal_;
  std::mutex mutex_;  // Guards all members below.
  std::string step_;
  std::string latest_;
  Clock::time_point began_;
};

}  // namespace rayenv::agent
