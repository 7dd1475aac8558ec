// The host: the agent process that runs the plugins, and that puts the agent's parts together.
#pragma once

#include <functional>

#include "agent/base/process.h"
#include "agent/config/config.h"
#include "agent/host/flags.h"
#include "agent/ray/credentials.h"
#include "agent/supervisor/supervisor.h"

namespace rayenv::agent {

// Loads the configuration and the plugins as a real start would, but serves nothing.
Status check_host(const Flags& flags);

Result<HttpPort> open_raylet_port(const Flags& flags);

// The settings and sockets that the supervisor prepares once, and that every host of a node uses.
struct HostSetup {
  static Result<HostSetup> make(const Flags& flags);

  Config config;
  Credentials credentials;
  fs::path cache_dir;
  Streams worker_streams = {};
  UniqueFd launch_listener = UniqueFd();
  UniqueFd grpc_listener = UniqueFd();
  HttpPort dashboard_port = {};  // Not open if the dashboard is off.
};

// Serves until `wait_for_stop` returns, and then runs the delete hooks.
Status run_host(const Flags& flags, HostSetup& setup, HostStart host_start,
                const std::function<void()>& wait_for_stop);

}  // namespace rayenv::agent
