#include "agent/plugins/saved_scope.h"

namespace rayenv::agent {
namespace {

Json save_edits(const std::vector<Edit>& edits) {
  Json saved = Json::array();
  for (const auto& edit : edits) {
    saved.push_back({edit.owner, edit.kind, edit.flags, edit.name, edit.value, edit.args});
  }
  return saved;
}

Edit load_edit(const Json& saved) {
  return {saved.at(0), saved.at(1), saved.at(2), saved.at(3), saved.at(4), saved.at(5)};
}

}  // namespace

std::string pack(const Json& json) {
  std::string bytes;
  Json::to_msgpack(json, bytes);
  return bytes;
}

Json unpack(const std::string& bytes) { return Json::from_msgpack(bytes); }

Json save_steps(const std::vector<PluginSpec>& steps) {
  Json saved = Json::array();
  for (const auto& step : steps) saved.push_back(Json::array({step.plugin->name(), step.spec}));
  return saved;
}

Result<std::vector<PluginSpec>> load_steps(const Json& saved, const PluginSet& plugins) {
  std::vector<PluginSpec> steps;
  for (const auto& step : saved) {
    const std::string name = step.at(0);
    if (plugins.named(name) == nullptr) return error("the plugin " + name + " is not loaded");
    steps.push_back({plugins.named(name), step.at(1)});
  }
  return steps;
}

Json save_scope(const Scope& scope, size_t shared_leases) {
  Json leases = Json::array();
  for (size_t i = shared_leases; i < scope.leases.size(); ++i) {
    leases.push_back(Json::array({scope.leases[i]->path().native(), scope.leases[i]->version()}));
  }
  Json projects = Json::array();
  for (const auto& project : scope.projects) {
    projects.push_back(Json::array({project->folder().native(), project->limit_bytes()}));
  }
  return {{"edits", save_edits(scope.edits.list())},
          {"enclosure", save_edits(scope.edits.enclosure())},
          {"facts", scope.facts},
          {"fact_owners", scope.fact_owners},
          {"leases", leases},
          {"projects", projects},
          {"secrets", scope.redact.secrets()},
          {"follows", scope.follows},
          {"retire", scope.retire},
          {"enclosers", save_steps(scope.enclosers)}};
}

Result<Scope> load_scope(const Json& saved, const PluginSet& plugins, Store& store) {
  Scope scope;
  for (const auto& edit : saved.at("edits")) RAYENV_TRY(scope.edits.add(load_edit(edit)));
  for (const auto& edit : saved.at("enclosure")) {
    RAYENV_TRY(scope.edits.add_to_enclosure(load_edit(edit)));
  }
  saved.at("facts").get_to(scope.facts);
  saved.at("fact_owners").get_to(scope.fact_owners);
  for (const auto& held : saved.at("leases")) {
    RAYENV_ASSIGN(lease, store.reopen(held.at(0).get<std::string>(), held.at(1)));
    scope.leases.push_back(std::move(lease));
  }
  for (const auto& held : saved.at("projects")) {
    RAYENV_ASSIGN(project, Project::hold(held.at(0).get<std::string>(), held.at(1)));
    scope.projects.push_back(std::move(project));
  }
  scope.redact = Redactor(saved.at("secrets").get<Redactor::Secrets>());
  saved.at("follows").get_to(scope.follows);
  saved.at("retire").get_to(scope.retire);
  RAYENV_ASSIGN(enclosers, load_steps(saved.at("enclosers"), plugins));
  scope.enclosers = enclosers;
  return scope;
}

}  // namespace rayenv::agent
