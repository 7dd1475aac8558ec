// runtime_env={"conda": NAME_OR_PREFIX}, or a dict like an environment.yml.
#include <sys/file.h>

#include <rayenv/sdk.hpp>

#include "interpreter.h"
#include "key.h"
#include "tool.h"

namespace rayenv::conda {
namespace {

constexpr const char* kRayForEnv =
#include "ray_for_env.inc"
    ;

constexpr const char* kSchemas = R"({"conda": {
  "type": ["string", "object"],
  "description": "the name or prefix of an env on the node, or a dict like an environment.yml",
  "properties": {
    "channels": {"type": "array", "items": {"type": "string"}},
    "dependencies": {"type": "array", "items": {
      "type": ["string", "object"],
      "properties": {"pip": {"type": "array", "items": {"type": "string"}}}
    }}
  },
  "examples": [""]
}})";

// Takes pip's lines out of an environment.
Strings take_pip_lines(Json& environment) {
  Strings lines;
  Json others = Json::array();
  for (const auto& item : environment["dependencies"]) {
    if (item.contains("pip")) {
      append(lines, Value(item, "")["pip"].strings().value_or({}));
    } else {
      others.push_back(item);
    }
  }
  environment["dependencies"] = others;
  return lines;
}

// Puts the node's Ray, and what it needs, last on the env's path.
Status link_ray(const fs::path& prefix, const Strings& folders) {
  for (const auto& python : fs::directory_iterator(prefix / "lib")) {
    if (!fs::is_directory(python.path() / "site-packages")) continue;
    RAYENV_TRY(write_file(python.path() / "site-packages/zzz_node_ray.pth",
                          join(folders, "\n") + "\n", 0644));
  }
  return {};
}

}  // namespace

class Conda {
 public:
  static constexpr Info kInfo{
      .name = "conda", .version = "1.0.0", .priority = 32, .field_schemas = kSchemas};

  Status validate(Call& call) const {
    const auto name = call.spec().string().value_or("");
    if (!name.starts_with('-') && name.find('\0') == std::string::npos) return {};
    return error("conda is not the name or the prefix of an env");
  }

  Status create(Call& call) const {
    const auto name = call.spec().string();
    if (name.ok() ? name->empty() : call.spec().json().empty()) return {};
    RAYENV_ASSIGN(tool, Tool::find(call));
    if (name.ok()) RAYENV_TRY(tool.check_env(call, *name));
    RAYENV_ASSIGN(env, name.ok() ? name : stored_env(call, tool));
    // The env is activated in front of Python, so that its scripts run as under Ray's agent.
    RAYENV_TRY(call.wrap(tool.activator(env), RAYENV_EDIT_INNER | RAYENV_EDIT_FORKABLE));
    return call.set_interpreter({"python"}, RAYENV_EDIT_REPLACE);
  }

 private:
  static Result<std::string> stored_env(const Call& call, const Tool& tool) {
    Request request{call.spec().json(), {}, call.runtime_env()["_inject_current_ray"] == true};
    request.pip_lines = take_pip_lines(request.environment);
    request.environment.erase("prefix");
    request.environment.erase("name");
    RAYENV_ASSIGN(wanted, entry_for(call, tool, request));
    RAYENV_ASSIGN(entry, call.store_entry(wanted, [&](const fs::path& empty) {
      return build(call, tool, request, empty);
    }));
    RAYENV_TRY(call.mount(entry / "env"));
    return (entry / "env").string();
  }

  static Status build(const Call& call, const Tool& tool, Request request, const fs::path& entry) {
    const auto scratch = entry / "scratch";
    fs::create_directory(scratch);
    RAYENV_ASSIGN(python_version, call.fact(RAYENV_FACT_NODE_PYTHON_VERSION));
    RAYENV_ASSIGN(python, shared::base_python(call));
    append(python, {"-c", kRayForEnv});
    RAYENV_ASSIGN(answer, call.output({.args = python, .cwd = scratch, .in_env = true}));
    const auto ray = Json::parse(answer);
    Strings pip_lines = request.links_ray ? Strings() : ray["requirements"].get<Strings>();
    append(pip_lines, request.pip_lines);
    auto& dependencies = request.environment["dependencies"];
    dependencies.insert(dependencies.end(), {"python=" + python_version, "pip"});
    if (!pip_lines.empty()) dependencies.push_back(Json::object({{"pip", pip_lines}}));
    RAYENV_TRY(write_file(scratch / "environment.yml", to_json_text(request.environment)));

    // Two installs at once can damage conda's package cache, so the second gets one of its own.
    RAYENV_ASSIGN(shelf, call.shelf());
    const UniqueFd turn(::open((shelf / ".turn").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    Strings variables;
    if (::flock(turn.get(), LOCK_EX | LOCK_NB) != 0) {
      variables = {"CONDA_PKGS_DIRS=" + (scratch / "packages").string()};
    }
    RAYENV_TRY(tool.create_env(call, scratch / "environment.yml", entry / "env", variables));
    fs::remove_all(scratch);
    return request.links_ray ? link_ray(entry / "env", ray["folders"]) : Status();
  }
};

}  // namespace rayenv::conda

RAYENV_PLUGIN(rayenv::conda::Conda)
