// The latest things that went wrong on this node. These functions are thread-safe.
#pragma once

#include "agent/observe/usage.h"

namespace rayenv::agent {

struct Incident {
  std::string kind;  // "setup", "worker", "oom" or "agent".
  std::string text;  // Must contain no secret.
  std::string env_id = {};
  std::string worker_id = {};
  std::string job_id = {};
  Usage usage = {};  // The usage of the worker, if it was killed.
  double time = unix_time();
  size_t count = 1;
};

// Records an incident. A repeat of an earlier incident replaces it and adds to its count.
void note_incident(Incident incident);
// Returns the incidents, newest first.
std::vector<Incident> recent_incidents();

// These two functions pass the incidents from one host to the next, without the usage samples. The
// listener receives the whole list as text, immediately and after each change.
void on_incidents_change(std::function<void(const std::string& saved)> listener);
void restore_incidents(const std::string& saved);

}  // namespace rayenv::agent
