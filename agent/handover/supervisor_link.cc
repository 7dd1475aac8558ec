#include "agent/handover/supervisor_link.h"

#include "agent/runner/protocol.h"

namespace rayenv::agent {

std::map<std::string, SavedItem> SavedState::take(const std::string& folder) {
  std::map<std::string, SavedItem> taken;
  for (auto item = items.lower_bound(folder);
       item != items.end() && item->first.starts_with(folder); item = items.erase(item)) {
    taken[item->first.substr(folder.size())] = std::move(item->second);
  }
  return taken;
}

void SupervisorLink::save(const std::string& key, const std::string& value, const UniqueFd& fd) {
  send({"keep", key, value, fd ? "1" : "0"}, fd);
}

// It can only fail once the supervisor has gone, and then no host follows.
void SupervisorLink::send(Strings words, const UniqueFd& fd) {
  if (!socket_) return;
  const std::lock_guard lock(mutex_);
  if (send_words(socket_, std::move(words)).ok() && fd) (void)send_socket(socket_, fd);
}

}  // namespace rayenv::agent
