// Shows on stderr what a long command is doing.
#pragma once

#include <string>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// On a terminal, each step has one line that shows its time and its latest output. Elsewhere, all
// output is printed. Any thread may use it.
class Progress {
 public:
  Progress();

  // Ends the step before, unless it has this name.
  void begin(const std::string& step);
  void output(std::string_view line);
  // Stays on the screen.
  void notice(std::string_view text);
  // Draws the time anew.
  void tick();
  void end(bool succeeded);

 private:
  // These need mutex_.
  std::string heading() const;
  void draw() const;
  void close(bool succeeded);

  const bool on_terminal_;
  std::mutex mutex_;  // Guards all below.
  std::string step_;
  std::string latest_;
  Clock::time_point began_;
};

}  // namespace rayenv::agent
