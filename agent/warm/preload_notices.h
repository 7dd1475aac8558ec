// Tells a job's driver about its preloads, once for each subject.
#pragma once

#include <mutex>
#include <set>

#include "agent/env/setup_notices.h"

namespace rayenv::agent {

class PreloadNotices {
 public:
  explicit PreloadNotices(Notifier notifier) : notifier_(std::move(notifier)) {}

  void tell(const std::string& job_id, const std::string& subject, const Status& notice) {
    constexpr size_t kMostRemembered = 16384;
    const std::lock_guard lock(mutex_);
    if (told_.size() >= kMostRemembered) told_.clear();
    if (told_.emplace(job_id, subject).second) notifier_(job_id, to_utf8(notice.message()));
  }

 private:
  const Notifier notifier_;
  std::mutex mutex_;  // Guards told_.
  std::set<std::pair<std::string, std::string>> told_;
};

// Returns a list for a message. Learned preloads may have dozens of submodules.
inline std::string packages_of(const Strings& modules) {
  Strings packages;
  for (const auto& module : modules) {
    const auto package = module.substr(0, module.find('.'));
    if (!contains(packages, package)) packages.push_back(package);
  }
  return join(packages, ", ");
}

}  // namespace rayenv::agent
