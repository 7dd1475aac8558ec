// Serves the read-only dashboard page and /metrics.
#pragma once

#include "agent/http/server.h"
#include "agent/server/status.h"

namespace rayenv::agent {

class Dashboard {
 public:
  // The port is opened once for the node, so its address outlasts a host. If the dashboard is off,
  // the returned port is not open.
  static Result<HttpPort> open_port(const DashboardSettings& settings);
  // Returns "" for a port that is not open.
  static std::string url_of(const HttpPort& port, const std::string& node_address);

  Dashboard(const NodeStatus& status, Store& store, Credentials credentials);
  ~Dashboard() { stop(); }

  Status start(const HttpPort& port);
  void stop();

 private:
  HttpResponse answer(const HttpRequest& request) const;

  const NodeStatus& status_;
  Store& store_;
  const Credentials credentials_;
  bool is_on_loopback_ = false;
  HttpServer server_;
  std::jthread thread_;
};

}  // namespace rayenv::agent
