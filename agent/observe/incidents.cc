#include "agent/observe/incidents.h"

#include <algorithm>
#include <rayenv/value.hpp>

#include "agent/base/redact.h"

namespace rayenv::agent {
namespace {

// The limit applies to each kind, so that a flood of one kind does not hide the other kinds.
constexpr ptrdiff_t kMostKept = 20;
constexpr size_t kLongestText = 8192;

std::mutex mutex;  // Guards incidents and change_listener.
std::vector<Incident> incidents;
std::function<void(const std::string&)> change_listener;

void tell_listener() {
  if (!change_listener) return;
  auto saved = Json::array();
  for (const auto& each : incidents) {
    saved.push_back(Json::array(
        {each.kind, each.text, each.env_id, each.worker_id, each.job_id, each.time, each.count}));
  }
  change_listener(to_json_text(saved));
}

}  // namespace

void note_incident(Incident incident) {
  incident.text = to_utf8(incident.text.substr(0, kLongestText));
  const std::lock_guard lock(mutex);
  const auto same = std::ranges::find_if(incidents, [&](const Incident& other) {
    // The text is ignored for setups, since the attempts' errors may differ in a name or a number.
    return other.kind == incident.kind && other.env_id == incident.env_id &&
           other.worker_id == incident.worker_id &&
           (other.kind == "setup" || other.text == incident.text);
  });
  if (same != incidents.end()) {
    incident.count += same->count;
    incidents.erase(same);
  } else if (std::ranges::count(incidents, incident.kind, &Incident::kind) == kMostKept) {
    incidents.erase(std::ranges::find(incidents, incident.kind, &Incident::kind));
  }
  incidents.push_back(std::move(incident));
  tell_listener();
}

void on_incidents_change(std::function<void(const std::string&)> listener) {
  const std::lock_guard lock(mutex);
  change_listener = std::move(listener);
  tell_listener();
}

void restore_incidents(const std::string& saved) {
  if (saved.empty()) return;
  const std::lock_guard lock(mutex);
  for (const auto& each : Json::parse(saved)) {
    incidents.push_back({each[0], each[1], each[2], each[3], each[4], {}, each[5], each[6]});
  }
}

std::vector<Incident> recent_incidents() {
  const std::lock_guard lock(mutex);
  return {incidents.rbegin(), incidents.rend()};
}

}  // namespace rayenv::agent
