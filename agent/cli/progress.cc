#include "agent/cli/progress.h"

#include <sys/ioctl.h>

#include <rayenv/files.hpp>
#include <rayenv/quantity.hpp>

#include "agent/base/environ.h"
#include "agent/base/redact.h"
#include "agent/cli/table.h"

namespace rayenv::agent {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr size_t kNameWidth = 14;
// A successful step that is quicker than this and has no output is not shown.
constexpr auto kNoticeable = std::chrono::milliseconds(100);

void show(const std::string& text) { write_all(STDERR_FILENO, text); }

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress()
    : on_terminal_(::isatty(STDERR_FILENO) != 0 && lookup(node_environ(), "TERM") != "dumb") {}

std::string Progress::heading() const {
  return step_ + std::string(kNameWidth - std::min(kNameWidth - 1, step_.size()), ' ') +
         format_number(in_seconds(Clock::now() - began_), 1) + " s";
}

void Progress::close(bool succeeded) {
  if (step_.empty()) return;
  if (on_terminal_) show(kEraseLine);
  if (!latest_.empty() || !succeeded || Clock::now() - began_ > kNoticeable) {
    show(heading() + (succeeded ? "  done\n" : "  failed\n"));
  }
  step_.clear();
  latest_.clear();
}

void Progress::begin(const std::string& step) {
  const std::lock_guard lock(mutex_);
  if (step == step_) return;
  close(true);
  step_ = step;
  began_ = Clock::now();
}

void Progress::output(std::string_view line) {
  const std::lock_guard lock(mutex_);
  if (line.starts_with(step_ + ": ")) line.remove_prefix(step_.size() + 2);
  latest_ = printable(std::string(trim(line)));
  if (!on_terminal_) show(step_ + ": " + latest_ + "\n");
}

void Progress::notice(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (on_terminal_) show(kEraseLine);
  for (const auto& line : split(text, '\n')) show(printable(line) + "\n");
}

void Progress::tick() {
  const std::lock_guard lock(mutex_);
  if (!on_terminal_ || step_.empty()) return;
  show(kEraseLine + to_utf8((heading() + "  " + latest_).substr(0, terminal_width() - 1)));
}

void Progress::end(bool succeeded) {
  const std::lock_guard lock(mutex_);
  close(succeeded);
}

}  // namespace rayenv::agent
