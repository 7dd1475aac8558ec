// runtime_env={"conda": NAME_OR_PREFIX}, or a dict like an environment.yml.
#include <sys/file.h>

#include <rayenv/sdk.hpp>

#include "installs/installs.h"
#include "installs/interpreter.h"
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

// Removes the pip requirements from an environment.yml and returns them.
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

// Appends the folders of the node's Ray and its dependencies to the conda env's sys.path.
Status link_ray(const fs::path& prefix, const Strings& folders) {
  for (const auto& python : fs::directory_iterator(prefix / "lib")) {
    if (!fs::is_directory(python.path() / "site-packages")) continue;
    RAYENV_TRY(write_file(python.path() / "site-packages/zzz_node_ray.pth",
                          join(folders, "\n") + "\n", 0644));
  }
  return {};
}

struct CondaSetup {
  Result<shared::Install> find_or_build() const {
    auto install = installs.find();
    if (install.status().code() != RAYENV_NOT_FOUND) return install;
    auto old = find_legacy_env();
    // With pip requirements, 0.1.0 may have built a source package under unknown variables.
    if (old.ok() && request.pip_lines.empty() && installs.is_first_cluster()) return old;
    install = installs.build([&](const fs::path& empty, const auto&) { return build(empty); });
    // A conda env cannot be copied to another path, so another cluster's is used in place.
    if (install.ok() && !installs.is_own(*install)) {
      call.notify("this conda env is shared with the cluster that made it, if that cluster runs");
    }
    const auto& status = install.status();
    if (status.code() != RAYENV_FAILED || shared::is_build_failure(status)) return install;
    if (auto first = installs.find_in_first_cluster(); first.ok()) {
      call.notify("sharing a stored env with another running cluster, because " + status.message());
      return first;
    }
    if (!old.ok()) return install;
    call.notify("using the env that rayenv 0.1.0 stored, because " + status.message());
    return old;
  }

  static shared::InstallLayout layout() { return {"env/bin/python", {"ray"}, true}; }

  // Returns the conda env that rayenv 0.1.0 stored. It is complete, so it is used unchanged.
  Result<shared::Install> find_legacy_env() const {
    RAYENV_ASSIGN(old, request_for(call, tool, request, shared::KeyFormat::kFirstRelease));
    return installs.find_legacy(old.key, layout());
  }

  Result<shared::InstallReport> build(const fs::path& entry) const {
    RAYENV_ASSIGN(scratch, shared::Scratch::make(call));
    RAYENV_TRY(create_env(*scratch, entry));
    RAYENV_ASSIGN(report,
                  shared::describe_install(call, *scratch, installs.request(), entry, layout()));
    report.all_are_pinned = report.all_are_pinned && pins_all_packages(request, entry / "env");
    // pip logs this text before it runs any code of a source package.
    const auto log = read_file(scratch->root() / "pip.log").value_or("");
    report.has_builds = report.has_builds || log.find("Preparing metadata (") != std::string::npos;
    // A local channel does not name its files as pip does, so all of its files count.
    report.file_prefixes = {"*"};
    return report;
  }

  Status create_env(const shared::Scratch& folders, const fs::path& entry) const {
    const auto scratch = folders.cwd();
    RAYENV_ASSIGN(python_version, call.fact(RAYENV_FACT_NODE_PYTHON_VERSION));
    auto python = request.python;
    append(python, {"-c", kRayForEnv});
    RAYENV_ASSIGN(ray, shared::ask_python(call, {.args = python, .cwd = scratch, .in_env = true}));
    Strings pip_lines = request.links_ray ? Strings() : ray["requirements"].get<Strings>();
    append(pip_lines, request.pip_lines);
    auto environment = request.environment;
    auto& dependencies = environment["dependencies"];
    dependencies.insert(dependencies.end(), {"python=" + python_version, "pip"});
    if (!pip_lines.empty()) dependencies.push_back(Json::object({{"pip", pip_lines}}));
    RAYENV_TRY(write_file(scratch / "environment.yml", to_json_text(environment)));

    // Concurrent installs can damage conda's package cache, so an install that cannot take the lock
    // gets a private cache.
    RAYENV_ASSIGN(shelf, call.shelf());
    const UniqueFd turn(::open((shelf / ".turn").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    Strings variables{"PIP_LOG=" + (folders.root() / "pip.log").string()};
    if (::flock(turn.get(), LOCK_EX | LOCK_NB) != 0) {
      variables.push_back("CONDA_PKGS_DIRS=" + (entry / "packages").string());
    }
    RAYENV_TRY(tool.create_env(call, scratch / "environment.yml", entry / "env", variables));
    fs::remove_all(entry / "packages");
    return request.links_ray ? link_ray(entry / "env", ray["folders"]) : Status();
  }

  const Call& call;
  const Tool& tool;
  const Request& request;
  const shared::Installs& installs;
};

// Returns the prefix of the conda env that the field's dict describes.
Result<std::string> stored_env(const Call& call, const Tool& tool) {
  RAYENV_ASSIGN(python, shared::base_python(call));
  Request request{
      call.spec().json(), {}, call.runtime_env()["_inject_current_ray"] == true, python};
  request.pip_lines = take_pip_lines(request.environment);
  request.environment.erase("prefix");
  request.environment.erase("name");
  const auto find_or_build = [&]() -> Result<shared::Install> {
    RAYENV_ASSIGN(wanted, request_for(call, tool, request, shared::KeyFormat::kCurrent));
    const auto label = request.packages().empty() ? "python" : join(request.packages(), ", ");
    RAYENV_ASSIGN(installs, shared::Installs::open(call, label, wanted, python));
    return CondaSetup{call, tool, request, installs}.find_or_build();
  };
  RAYENV_ASSIGN(install, shared::install_of_job(call, "conda", python, find_or_build));
  RAYENV_TRY(call.mount(install.entry / "env"));
  return (install.entry / "env").string();
}

}  // namespace

struct Conda {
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
    // Activation wraps Python, so the conda env's activation scripts run as under Ray's agent.
    RAYENV_TRY(call.wrap(tool.activator(env), RAYENV_EDIT_INNER | RAYENV_EDIT_FORKABLE));
    return call.set_interpreter({"python"}, RAYENV_EDIT_REPLACE);
  }
};

}  // namespace rayenv::conda

RAYENV_PLUGIN(rayenv::conda::Conda)
