#include "agent/observe/incidents.h"

#include <algorithm>

#include "agent/base/redact.h"

namespace rayenv::agent {
namespace {

// Of each kind, so that a flood of one hides no other.
constexpr ptrdiff_t kMostKept = 20;
constexpr size_t kLongestText = 8192;

std::mutex mutex;  // Guards incidents.
std::vector<Incident> incidents;

}  // namespace

void note_incident(Incident incident) {
  incident.text = to_utf8(incident.text.substr(0, kLongestText));
  const std::lock_guard lock(mutex);
  const auto same = std::ranges::find_if(incidents, [&](const Incident& other) {
    // The attempts at one setup may differ in a name or a number.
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
}

std::vector<Incident> recent_incidents() {
  const std::lock_guard lock(mutex);
  return {incidents.rbegin(), incidents.rend()};
}

}  // namespace rayenv::agent
