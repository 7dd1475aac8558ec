#include "virtualenv.h"

#include "install_key.h"

namespace rayenv::shared {
namespace {

constexpr const char* kMakeVenv =
#include "layered_venv.inc"
    ;

// A worker with another Ray than its node's cannot join the cluster.
Status check_ray_unchanged(const fs::path& venv, const std::string& node_version) {
  for (const auto& python : fs::directory_iterator(venv / "lib")) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(python.path() / "site-packages", ignored)) {
      const std::string name = entry.path().stem();
      if (!name.starts_with("ray-") || entry.path().extension() != ".dist-info") continue;
      if (name.substr(4) == node_version) continue;
      return error("the requirements install Ray " + name.substr(4) + ", but the node runs " +
                   node_version)
          .hint("remove ray from them, or pin it to the node's version");
    }
  }
  return {};
}

Status build(const Call& call, Strings python, const Virtualenv& venv,
             const std::function<Status(const Virtualenv&)>& install) {
  RAYENV_ASSIGN(ray_version, call.fact(RAYENV_FACT_NODE_RAY_VERSION));
  fs::create_directory(venv.scratch());
  append(python, {"-c", kMakeVenv, venv.root()});
  RAYENV_TRY(call.run({.args = python, .cwd = venv.scratch(), .in_env = true})
                 .context("cannot make a virtualenv"));
  RAYENV_TRY(install(venv));
  std::error_code ignored;
  fs::remove_all(venv.scratch(), ignored);
  return check_ray_unchanged(venv.root(), ray_version);
}

Result<Strings> or_node_python(const Call& call, const Json& chosen) {
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  return chosen.empty() ? Strings{node_python} : chosen.get<Strings>();
}

}  // namespace

Result<Strings> python_so_far(const Call& call) {
  return or_node_python(call, call.launch()["interpreter"]);
}

Result<Strings> base_python(const Call& call) {
  // A Python plugin's bridge sets this, since its py_executable may be any command.
  const auto before = call.fact(".base_python");
  return before.ok() ? or_node_python(call, Json::parse(*before)) : python_so_far(call);
}

Command Virtualenv::command(Strings args) const {
  return {std::move(args), {"PYTHONHOME", "TMPDIR=" + scratch_.string()}, scratch_, true, true};
}

Status Virtualenv::pip(const Strings& args) const {
  Strings words{python(), "-m", "pip"};
  append(words, args);
  return call_.run(command(words)).context("`pip " + args.front() + "` failed");
}

Result<fs::path> Virtualenv::write_requirements(const Strings& lines) const {
  const auto file = scratch_ / "rayenv-requirements.txt";
  RAYENV_TRY(write_file(file, join(lines, "\n") + "\n"));
  return file;
}

Status use_virtualenv(const Call& call, const Strings& inputs,
                      const std::function<Status(const Virtualenv&)>& install) {
  RAYENV_ASSIGN(variables, call.job_env());
  RAYENV_ASSIGN(python, base_python(call));
  const auto base = to_json_text({python, call.fact(RAYENV_FACT_PLATFORM).value_or("")});
  RAYENV_ASSIGN(entry,
                call.store(base + install_key(inputs, variables), [&](const fs::path& empty) {
                  return build(call, python, {call, empty}, install);
                }));

  // What the virtualenv's `activate` script would do.
  const Virtualenv venv(call, entry);
  RAYENV_TRY(call.set_interpreter({venv.python()}, RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.prepend_path("PATH", venv.root() / "bin"));
  RAYENV_TRY(call.set_env("VIRTUAL_ENV", venv.root().native(), RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.unset_env("PYTHONHOME", RAYENV_EDIT_REPLACE));
  return call.mount(venv.root());
}

}  // namespace rayenv::shared
