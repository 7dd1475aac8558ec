// Ends the processes of a container that has no cgroup.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::container {

// A rootless container that shares the node's PID namespace may also have no cgroup of its own, and
// `podman rm` then leaves its processes running. This function finds the processes by their mounts,
// kills them, and returns when they have ended. `container_id` is the full id.
Status kill_processes_of(const Call& call, const std::string& container_id);

}  // namespace rayenv::container
