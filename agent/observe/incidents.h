// The latest things that went wrong on this node. Any thread may add one.
#pragma once

#include "agent/observe/usage.h"

namespace rayenv::agent {

struct Incident {
  std::string kind;  // "setup", "worker", "oom" or "agent".
  std::string text;  // With no secret.
  std::string env_id = {};
  std::string worker_id = {};
  std::string job_id = {};
  Usage usage = {};  // Of a worker that was killed.
  double time = unix_time();
  size_t count = 1;
};

// One that only repeats an earlier one is counted with it.
void note_incident(Incident incident);
// The latest first.
std::vector<Incident> recent_incidents();

// These two pass the list from a host to the next, without the samples of use. The listener gets
// the whole list as text, at once and after each change.
void on_incidents_change(std::function<void(const std::string& saved)> listener);
void restore_incidents(const std::string& saved);

}  // namespace rayenv::agent
