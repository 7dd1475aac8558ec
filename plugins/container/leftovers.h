// Ends the processes of a container that has no cgroup.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::container {

// A rootless container with the node's process ids may have neither a cgroup nor a PID namespace of
// its own, and `podman rm` then leaves its processes running. This finds them by their mounts, and
// returns when they have ended. `container_id` is the full id.
Status kill_processes_of(const Call& call, const std::string& container_id);

}  // namespace rayenv::container
