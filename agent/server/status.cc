#include "agent/server/status.h"

#include <rayenv/value.hpp>

#include "agent/server/status_json.h"
#include "proto/rayenv.pb.h"

namespace rayenv::agent {
namespace {

void show_facts(const Facts& facts, google::protobuf::Map<std::string, std::string>& shown) {
  for (const auto& [name, value] : facts) {
    if (!name.starts_with('.')) shown[name] = value;
  }
}

void list_plugins(const PluginSet& plugins, v1::ListPluginsReply& reply) {
  for (const auto& plugin : plugins.in_order()) {
    auto& out = *reply.add_plugins();
    out.set_name(plugin->name());
    out.set_version(plugin->version());
    out.set_abi(plugin->abi());
    out.set_priority(static_cast<int32_t>(plugin->priority()));
    out.mutable_fields()->Add(plugin->fields().begin(), plugin->fields().end());
    out.set_path(to_utf8(plugin->file()));
    out.set_origin(to_utf8(plugin->config().source));
    out.set_in_process(plugin->in_process());
    for (const auto& option : plugin->declarations().list_options(plugin->config().options)) {
      auto& shown = *out.add_options();
      shown.set_name(option.name);
      shown.set_description(option.description);
      shown.set_value(option.value);
      shown.set_is_set(option.is_set);
    }
    for (const auto& [field, schema] : plugin->declarations().field_schemas) {
      (*out.mutable_field_schemas())[field] = to_json_text(schema.json());
    }
  }
}

}  // namespace

void NodeStatus::fill(v1::Node& reply) const {
  reply.set_node_id(node.node_id);
  reply.set_gcs_address(node.gcs_address);
  reply.set_ray_version(node.ray_version);
  reply.set_rayenv_version(RAYENV_VERSION);
  reply.set_grpc_socket(to_utf8(node.grpc_socket));
  reply.set_log_dir(to_utf8(node.log_dir));
  reply.set_http_port(node.http_port);
  reply.set_pid(::getpid());
  reply.set_dashboard_url(node.dashboard_url);
}

void NodeStatus::fill(v1::ListPluginsReply& reply) const { list_plugins(plugins, reply); }

void NodeStatus::fill(v1::ListEnvironmentsReply& reply) const {
  for (const auto& env : references.list_envs()) {
    auto& out = *reply.add_environments();
    out.set_id(env.spec.id);
    out.set_state(env.state);
    for (const auto& field : env.spec.own_fields()) out.add_fields(field);
    out.set_references(env.references);
    out.set_setup_seconds(in_seconds(env.setup_time));
    out.set_error(env.error);
    show_facts(env.facts, *out.mutable_facts());
    out.mutable_job_ids()->Add(env.job_ids.begin(), env.job_ids.end());
    for (const auto& package : imports.slow_packages(env_key_of(env.spec.text))) {
      auto& shown = *out.add_slow_imports();
      shown.set_name(package.name);
      shown.set_seconds(package.seconds);
      shown.set_left_out(to_utf8(package.left_out));
    }
  }
}

void NodeStatus::fill(v1::ListWorkersReply& reply) const {
  for (const auto& worker : workers.list()) {
    auto& out = *reply.add_workers();
    out.set_id(worker.id);
    out.set_pid(worker.pid);
    out.set_job_id(worker.job_id);
    out.set_env_id(worker.env_id);
    out.set_type(worker.type);
    out.set_warm(worker.warm);
    out.mutable_plugins()->Add(worker.plugins.begin(), worker.plugins.end());
    show_facts(worker.facts, *out.mutable_facts());
  }
}

void NodeStatus::fill(v1::ListTemplatesReply& reply) const {
  reply.set_max_template_bytes(static_cast<double>(templates.max_memory_bytes()));
  for (const auto& tmpl : templates.list()) {
    auto& out = *reply.add_templates();
    out.set_id(tmpl.id);
    out.set_pid(tmpl.pid);
    out.set_state(tmpl.state);
    out.mutable_preloads()->Add(tmpl.preloads.begin(), tmpl.preloads.end());
    out.set_size_bytes(static_cast<double>(tmpl.size_bytes));
    out.set_forks(static_cast<uint32_t>(tmpl.forks));
    out.mutable_job_ids()->Add(tmpl.job_ids.begin(), tmpl.job_ids.end());
    out.set_note(to_utf8(tmpl.note));
  }
}

std::string NodeStatus::json() const {
  std::tuple<v1::Node, v1::ListPluginsReply, v1::ListEnvironmentsReply, v1::ListWorkersReply,
             v1::ListTemplatesReply>
      parts;
  return std::apply(
      [this](auto&... each) {
        (fill(each), ...);
        return merged_json({&each...});
      },
      parts);
}

std::string serialize_plugins(const PluginSet& plugins) {
  v1::ListPluginsReply reply;
  list_plugins(plugins, reply);
  return reply.SerializeAsString();
}

}  // namespace rayenv::agent
