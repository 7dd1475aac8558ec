#include "agent/cli/reports.h"

#include <google/protobuf/util/json_util.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <sys/mman.h>

#include <rayenv/value.hpp>

#include "agent/base/installation.h"
#include "agent/base/process.h"
#include "agent/cli/python.h"
#include "agent/cli/table.h"
#include "proto/rayenv.grpc.pb.h"

namespace rayenv::agent {
namespace {

using Stub = v1::Agent::Stub;

class Client {
 public:
  explicit Client(const LiveNode& node)
      : stub_(grpc::CreateChannel("unix:" + node.grpc_socket.string(),
                                  grpc::InsecureChannelCredentials())) {}

  template <class Request, class Reply>
  Result<Reply> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*)) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    Reply reply;
    const auto status = (stub_.*method)(&context, Request(), &reply);
    if (!status.ok()) return error("the agent did not answer: " + status.error_message());
    return reply;
  }

 private:
  Stub stub_;
};

// One JSON object with the fields of all the messages.
std::string to_json(std::initializer_list<const google::protobuf::Message*> messages) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  auto merged = nlohmann::ordered_json::object();
  for (const auto* message : messages) {
    std::string text;
    (void)google::protobuf::util::MessageToJsonString(*message, &text, options);
    merged.update(nlohmann::ordered_json::parse(text));
  }
  return merged.dump(2) + "\n";
}

template <class List>
std::string commas(const List& list) {
  return join({list.begin(), list.end()}, ",");
}

std::string short_id(const std::string& id) { return id.substr(0, 12); }

std::string plugins_table(const v1::ListPluginsReply& reply) {
  Table table({"PRIORITY", "PLUGIN", "VERSION", "ABI", "FIELDS", "RUNS IN", "ORIGIN", "FILE"});
  for (const auto& plugin : reply.plugins()) {
    Strings options;
    for (const auto& option : plugin.options()) {
      const auto value = option.is_set()          ? " = " + option.value()
                         : option.value().empty() ? ""
                                                  : " (default " + option.value() + ")";
      options.push_back("option " + option.name() + value +
                        (option.description().empty() ? "" : ": " + option.description()));
    }
    table.add({std::to_string(plugin.priority()), plugin.name(), plugin.version(), plugin.abi(),
               commas(plugin.fields()), plugin.in_process() ? "agent" : "runner", plugin.origin(),
               plugin.path()},
              options);
  }
  return table.text();
}

std::string environments_table(const v1::ListEnvironmentsReply& reply) {
  Table table({"ENV", "STATE", "REFS", "SETUP", "FIELDS"});
  for (const auto& env : reply.environments()) {
    table.add({short_id(env.id()), env.state(), std::to_string(env.references()),
               format_number(env.setup_seconds(), 2) + "s", commas(env.fields())},
              split(env.error(), '\n'));
  }
  return table.text();
}

std::string workers_table(const v1::ListWorkersReply& reply) {
  Table table({"WORKER", "PID", "TYPE", "START", "JOB", "ENV", "PLUGINS"});
  for (const auto& worker : reply.workers()) {
    Strings facts;
    for (const auto& [name, value] : worker.facts()) facts.push_back(name + ": " + value);
    std::ranges::sort(facts);
    table.add({short_id(worker.id()), std::to_string(worker.pid()), worker.type(),
               worker.warm() ? "warm" : "plain", worker.job_id(), short_id(worker.env_id()),
               commas(worker.plugins())},
              facts);
  }
  return table.text();
}

Result<v1::ListPluginsReply> plugins_of_a_new_node() {
  // Not stdout, where a plugin may print.
  const UniqueFd file(::memfd_create("plugins", MFD_CLOEXEC));
  const auto path = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file.get());
  RAYENV_TRY(run_process(
      {{installation_root() / "bin" / kAgentProgram, "--check", "--check-output=" + path,
        "--python=" + own_python(), "--installed-plugins=" + installed_plugins()},
       node_environ(),
       {}},
      {}, [](std::string_view) {}));
  RAYENV_ASSIGN(bytes, read_file(path));
  v1::ListPluginsReply reply;
  if (!reply.ParseFromString(bytes)) return error("cannot read the agent's list of plugins");
  return reply;
}

}  // namespace

Result<std::string> status_report(const NodeSelector& selector, bool json) {
  RAYENV_ASSIGN(live, find_node(selector));
  Client client(live);
  RAYENV_ASSIGN(node, client.call(&Stub::GetNode));
  RAYENV_ASSIGN(plugins, client.call(&Stub::ListPlugins));
  RAYENV_ASSIGN(envs, client.call(&Stub::ListEnvironments));
  RAYENV_ASSIGN(workers, client.call(&Stub::ListWorkers));
  if (json) return to_json({&node, &plugins, &envs, &workers});
  Strings order;
  for (const auto& plugin : plugins.plugins()) order.push_back(plugin.name());
  return "Node     " + short_id(node.node_id()) + " of " + node.gcs_address() + ", Ray " +
         node.ray_version() + ", rayenv " + node.rayenv_version() + "\nLogs     " + node.log_dir() +
         "\nPlugins  " + join(order, ", ") + "\n\n" + environments_table(envs) + "\n" +
         workers_table(workers);
}

Result<std::string> plugins_report(const NodeSelector& selector, bool json) {
  const auto live = find_node(selector);
  const bool no_node = live.status().code() == RAYENV_NOT_FOUND && selector.address.empty() &&
                       selector.node_id.empty();
  if (!no_node) RAYENV_TRY(live.status());
  RAYENV_ASSIGN(plugins,
                no_node ? plugins_of_a_new_node() : Client(*live).call(&Stub::ListPlugins));
  if (json) return to_json({&plugins});
  return (no_node ? "No node is running. One started now would load:\n" : "") +
         plugins_table(plugins);
}

}  // namespace rayenv::agent
