#include "agent/handover/supervisor_link.h"

#include "agent/ipc/socket.h"
#include "proto/supervisor.pb.h"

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
  handover::FromHost message;
  auto& item = *message.mutable_save();
  item.set_key(key);
  item.set_value(value);
  item.set_has_descriptor(static_cast<bool>(fd));
  send(message, fd);
}

void SupervisorLink::drop(const std::string& key) {
  handover::FromHost message;
  message.set_drop_key(key);
  send(message);
}

void SupervisorLink::forget_references(const std::string& env_id) {
  handover::FromHost message;
  message.set_abandoned_env_id(env_id);
  send(message);
}

void SupervisorLink::report_stopping() {
  handover::FromHost message;
  message.set_stopping(true);
  send(message);
}

// A failure is ignored: it means that the supervisor has gone, so no later host needs the state.
void SupervisorLink::send(const handover::FromHost& message, const UniqueFd& fd) {
  if (!socket_) return;
  auto frame = message.SerializeAsString();
  const std::lock_guard lock(mutex_);
  if (send_frame(socket_, std::move(frame)).ok() && fd) (void)send_descriptor(socket_, fd);
}

}  // namespace rayenv::agent
