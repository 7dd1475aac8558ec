// The process that hosts the plugins: all of the agent's parts, put together.
#pragma once

#include <functional>

#include "agent/base/process.h"
#include "agent/config/config.h"
#include "agent/host/flags.h"
#include "agent/ray/credentials.h"
#include "agent/supervisor/supervisor.h"

namespace rayenv::agent {

// Loads the configuration and the plugins as a start would, and serves nothing.
Status check_host(const Flags& flags);

Result<HttpPort> open_raylet_port(const Flags& flags);

// What is read and made once, so that every host of a node has the same.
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

// Serves until `wait_for_stop` returns, and then runs the deletes.
Status run_host(const Flags& flags, HostSetup& setup, HostStart host_start,
                const std::function<void()>& wait_for_stop);

}  // namespace rayenv::agent
