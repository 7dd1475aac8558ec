#include "tool.h"

namespace rayenv::conda {
namespace {

// Looks for conda in the same order as Ray does, and then for mamba and micromamba.
constexpr const char* kFind = R"sh(
printf '\0'
if [ -n "$RAY_CONDA_HOME" ]; then set -- "$RAY_CONDA_HOME/bin/conda"
else set -- "${CONDA_EXE:+${CONDA_EXE%/*}/conda}" conda "$MAMBA_EXE" mamba micromamba; fi
for name; do
  if file=$(type -P -- "$name") && [ -x "$file" ]; then readlink -f -- "$file"; exit; fi
done
)sh";

// Both scripts take PROGRAM ENV COMMAND... They save their arguments and redirect stdout, since a
// conda env's activation scripts may change the arguments and may print.
constexpr const char* kActivateConda =
    R"sh(_rayenv=("$@"); set --; _rayenv_hook=${_rayenv[0]%/*}/../etc/profile.d/conda.sh; )sh"
    R"sh(if [ -f "$_rayenv_hook" ]; then . "$_rayenv_hook"; else eval "$("${_rayenv[0]}" shell.bash hook)"; fi && )sh"
    R"sh(conda activate "${_rayenv[1]}" >&2 && exec "${_rayenv[@]:2}")sh";
constexpr const char* kActivateMamba =
    R"sh(_rayenv=("$@"); set --; _rayenv_hook=$("${_rayenv[0]}" shell activate -s bash "${_rayenv[1]}") && )sh"
    R"sh({ eval "$_rayenv_hook" >&2; exec "${_rayenv[@]:2}"; })sh";

}  // namespace

Result<Tool> Tool::find(const Call& call) {
  // The file that BASH_ENV names may print, and may put conda on PATH.
  RAYENV_ASSIGN(output, call.output({.args = {"bash", "-c", kFind}, .in_env = true}));
  const auto found = output.substr(output.rfind('\0') + 1);
  if (!trim(found).empty()) return Tool(trim(found));
  const bool has_home = std::getenv("RAY_CONDA_HOME") != nullptr;
  return error(has_home ? "RAY_CONDA_HOME has no bin/conda"
                        : "this node has no conda, mamba or micromamba")
      .hint(
          "start the node with conda, mamba or micromamba on PATH, or with RAY_CONDA_HOME set to "
          "conda's own folder");
}

Strings Tool::activator(const std::string& env) const {
  return {"bash", "-c", is_conda() ? kActivateConda : kActivateMamba, "conda", program_, env};
}

Status Tool::check_env(const Call& call, const std::string& env) const {
  Command trial{.args = activator(env), .job_env = true, .in_env = true};
  // If the conda env had no Python, the worker would silently run the node's Python.
  append(trial.args,
         {"bash", "-c",
          R"([ -x "$CONDA_PREFIX/bin/python" ] || { echo "the env has no Python"; exit 1; })"});
  auto status = call.run(trial).context("cannot activate '" + env + "'");
  if (status.ok() || status.code() == RAYENV_CANCELLED) return status;
  const auto listed = call.output({.args = {program_, "env", "list", "--json"}, .in_env = true});
  const auto json = Json::parse(listed.value_or(""), nullptr, false);
  const auto envs = Value(json, "")["envs"].strings().value_or({});
  return status.hint("make the env on every node, with Python and Ray in it" +
                     (envs.empty() ? "" : "; this node has " + join(envs, ", ")));
}

Status Tool::create_env(const Call& call, const fs::path& file, const fs::path& prefix,
                        Strings variables) const {
  // The store removes entries without telling conda, so conda must not register this env.
  append(variables, {"CONDA_REGISTER_ENVS=false", "MAMBA_REGISTER_ENVS=false"});
  // Through a hard link, a worker could write to the package cache, and so to later envs.
  append(variables, {"CONDA_ALWAYS_COPY=true", "MAMBA_ALWAYS_COPY=true"});
  Command command{{program_, "env", "create", "--file", file, "--prefix", prefix, "--quiet"},
                  variables,
                  file.parent_path()};
  if (!is_conda()) command.args.emplace_back("--yes");
  command.job_env = command.in_env = true;
  return call.run(command).context("`" + program_.filename().string() + " env create` failed");
}

}  // namespace rayenv::conda
