#include "agent/dashboard/dashboard.h"

#include "agent/base/installation.h"
#include "agent/dashboard/views.h"

namespace rayenv::agent {
namespace {

// The page runs no inline script or style, and connects only to this port.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

HttpResponse typed(std::string body, const std::string& type, unsigned status = 200) {
  return {status,
          std::move(body),
          {},
          {{"Content-Type", type + "; charset=utf-8"},
           {"Content-Security-Policy", kPolicy},
           {"X-Content-Type-Options", "nosniff"},
           {"Cache-Control", "no-store"}}};
}

HttpResponse file(const std::string& name, const std::string& type, unsigned status = 200) {
  auto text = read_file(installation_root() / "share/dashboard" / name);
  return text.ok() ? typed(std::move(*text), type, status)
                   : HttpResponse{500, text.status().message() + "\n"};
}

// Detects DNS rebinding, in which a web site points its own name at loopback so that a browser can
// read the reply.
bool is_dns_name(const std::string& host) {
  const auto name = to_lower(host.substr(0, host.find(':')));
  return name != "localhost" && !name.starts_with('[') &&
         name.find_first_not_of("0123456789.") != std::string::npos;
}

}  // namespace

Result<HttpPort> Dashboard::open_port(const DashboardSettings& settings) {
  if (!settings.enabled) return HttpPort();
  auto port = HttpPort::open(settings.host, settings.port);
  if (port.ok()) return port;
  return port.status()
      .context("dashboard")
      .hint("set a new address in RAYENV_DASHBOARD or the configuration, or `on` for a free port");
}

std::string Dashboard::url_of(const HttpPort& port, const std::string& node_address) {
  if (!port.listener) return "";
  const auto& host = contains({"0.0.0.0", "::"}, port.address) ? node_address : port.address;
  return "http://" + with_port(host, std::to_string(port.number));
}

Dashboard::Dashboard(const NodeStatus& status, Store& store, Credentials credentials)
    : status_(status),
      store_(store),
      credentials_(std::move(credentials)),
      server_([this](const HttpRequest& request, const HttpServer::Respond& respond) {
        respond(answer(request));
      }) {}

Status Dashboard::start(const HttpPort& port) {
  if (!port.listener) return {};
  is_on_loopback_ = port.address.starts_with("127.") || port.address == "::1";
  RAYENV_TRY(server_.accept_from(port));
  thread_ = std::jthread([this] { server_.run(); });
  return {};
}

void Dashboard::stop() {
  server_.stop();
  if (thread_.joinable()) thread_.join();
}

HttpResponse Dashboard::answer(const HttpRequest& request) const {
  if (request.method != "GET") return {405, "the dashboard is read-only\n", {}, {{"Allow", "GET"}}};
  if (is_on_loopback_ && credentials_.token.empty() && is_dns_name(request.host)) {
    return {403, "with no token, open the dashboard as localhost or by its address\n"};
  }
  const auto refusal = credentials_.check(request.authorization);
  // These three files contain no node data. The page asks for the token if a token is needed.
  if (request.path == "/") return file("index.html", "text/html", refusal ? refusal->status : 200);
  if (request.path == "/page.js") return file("page.js", "text/javascript");
  if (request.path == "/page.css") return file("page.css", "text/css");
  if (refusal) return {refusal->status, refusal->text};
  if (request.path == "/page.json") return typed(page_data(status_, store_), "application/json");
  if (request.path == "/metrics")
    return typed(metrics_text(status_, store_), "text/plain; version=0.0.4");
  return {404, "no such route\n"};
}

}  // namespace rayenv::agent
