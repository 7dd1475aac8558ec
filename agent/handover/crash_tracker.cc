#include "agent/handover/crash_tracker.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <csignal>
#include <rayenv/text.hpp>
#include <set>
#include <span>

namespace rayenv::agent {

struct CrashTracker::Slot {
  enum State { kFree, kTaken, kRunning, kFaulted };
  std::atomic<State> state;
  std::array<char, 252> call;
};

namespace {

constexpr size_t kSlots = 512;
constexpr int kMostCrashes = 3;
constexpr auto kBlockedFor = std::chrono::seconds(60);
constexpr auto kRememberedFor = std::chrono::hours(1);

thread_local CrashTracker::Slot* own_slot = nullptr;

void on_fault(int signal) {
  if (own_slot != nullptr) own_slot->state = CrashTracker::Slot::kFaulted;
  std::raise(signal);
}

std::string shortened(const std::string& call) {
  return call.substr(0, sizeof(CrashTracker::Slot::call) - 1);
}

}  // namespace

CrashTracker::Running::Running(CrashTracker* crash_tracker, const std::string& call)
    : outer_(own_slot) {
  if (crash_tracker == nullptr || crash_tracker->slots_ == nullptr) return;
  for (auto& slot : std::span(crash_tracker->slots_, kSlots)) {
    auto expected = Slot::kFree;
    if (!slot.state.compare_exchange_strong(expected, Slot::kTaken)) continue;
    slot.call.at(shortened(call).copy(slot.call.data(), slot.call.size())) = '\0';
    slot.state = Slot::kRunning;
    own_slot = slot_ = &slot;
    return;
  }
}

CrashTracker::Running::~Running() {
  own_slot = outer_;
  if (slot_ != nullptr) slot_->state = Slot::kFree;
}

CrashTracker::CrashTracker() {
  void* pages = ::mmap(nullptr, kSlots * sizeof(Slot), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  slots_ = pages == MAP_FAILED ? nullptr : static_cast<Slot*>(pages);
}

CrashTracker::~CrashTracker() {
  if (slots_ != nullptr) ::munmap(slots_, kSlots * sizeof(Slot));
}

void CrashTracker::watch_faults() {
  struct sigaction action {};
  action.sa_handler = on_fault;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
    ::sigaction(signal, &action, nullptr);
  }
}

Status CrashTracker::check(const std::string& call) const {
  const auto history = blamed_.find(shortened(call));
  if (history == blamed_.end() || history->second.crashes < kMostCrashes ||
      Clock::now() > history->second.last + kBlockedFor) {
    return {};
  }
  return error(call + " has crashed the agent " + std::to_string(history->second.crashes) +
               " times, so the call is not tried again for a minute")
      .hint(
          "report the crash to the plugin's author; with in_process: false, a crash ends only the "
          "plugin's own process");
}

std::string CrashTracker::record_host_exit(bool is_crash) {
  std::set<std::string> running;
  std::set<std::string> faulted;
  for (auto& slot : std::span(slots_, slots_ == nullptr ? 0 : kSlots)) {
    const auto state = slot.state.exchange(Slot::kFree);
    slot.call.back() = '\0';
    if (state >= Slot::kRunning)
      (state == Slot::kFaulted ? faulted : running).insert(slot.call.data());
  }
  const auto now = Clock::now();
  std::erase_if(blamed_, [&](const auto& item) { return now > item.second.last + kRememberedFor; });
  if (!is_crash) return "";
  const auto& calls = faulted.empty() ? running : faulted;
  for (const auto& call : calls) blamed_[call] = {blamed_[call].crashes + 1, now};
  return join({calls.begin(), calls.end()}, " or ");
}

}  // namespace rayenv::agent
