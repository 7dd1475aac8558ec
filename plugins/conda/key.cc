#include "key.h"

#include "installs/interpreter.h"

namespace rayenv::conda {
namespace {

// Variables that only describe the active conda env of the node's shell do not affect an install.
bool affects_conda(const std::string& name) {
  static const Strings kShellVariables{"CONDA_DEFAULT_ENV", "CONDA_EXE",   "CONDA_PROMPT_MODIFIER",
                                       "CONDA_PYTHON_EXE",  "CONDA_SHLVL", "MAMBA_EXE"};
  return (name.starts_with("CONDA_") || name.starts_with("MAMBA_")) &&
         !name.starts_with("CONDA_PREFIX") && !contains(kShellVariables, name);
}

// `name==1.2` and `name=1.2=build` are pins. `name=1.2` is not, since it also matches 1.2.9.
bool is_pinned(const std::string& spec) {
  return std::ranges::count(spec, '=') == 2 && spec.find_first_of("*<>|!~") == std::string::npos;
}

std::string name_in(const std::string& spec) {
  const auto start = spec.find("::") == std::string::npos ? 0 : spec.find("::") + 2;
  return spec.substr(start, spec.find_first_of("=<>!~[ ", start) - start);
}

void add_settings(shared::InstallKey& key, const Tool& tool) {
  const fs::path home = key.variable("HOME");
  for (const auto& folder :
       {fs::path("/etc/conda"), tool.program().parent_path().parent_path(),
        fs::path(key.variable("MAMBA_ROOT_PREFIX")), key.settings_folders().front() / "conda",
        home / ".conda", home, fs::path(key.variable("CONDA_PREFIX"))}) {
    for (const char* name : {".condarc", "condarc", ".mambarc"}) key.add_settings(folder / name);
  }
  for (const char* name : {"CONDARC", "MAMBARC"}) key.add_settings(key.variable(name));
}

}  // namespace

Result<shared::InstallRequest> request_for(const Call& call, const Tool& tool,
                                           const Request& request, shared::KeyFormat format) {
  RAYENV_ASSIGN(key, shared::key_for_python(call, request.python, format));
  RAYENV_ASSIGN(variables, call.job_env());
  key.add_text(to_json_text({request.environment, request.links_ray, tool.program().native()}));
  for (const auto& [name, value] : variables) {
    if (affects_conda(name)) key.add_text(name + "=" + value);
  }
  add_settings(key, tool);
  key.add_requirements(request.pip_lines);
  for (const auto& channel : Value(request.environment, "")["channels"].strings().value_or({})) {
    key.add_repository(shared::expand_names(channel, variables), 1);
  }
  // Python and pip need no pin: the node decides Python's version, and pip is always added.
  const auto is_settled = [](const std::string& spec) {
    return is_pinned(spec) || spec == "pip" || name_in(spec) == "python";
  };
  if (!std::ranges::all_of(request.packages(), is_settled)) key.note_unread_lines();
  return key.finish();
}

bool pins_all_packages(const Request& request, const fs::path& prefix) {
  std::map<std::string, Strings> unpinned;  // Maps each package to its dependencies.
  for (const auto& file : fs::directory_iterator(prefix / "conda-meta")) {
    const auto json = Json::parse(read_file(file).value_or(""), nullptr, false);
    if (json.contains("name")) unpinned[json["name"]] = json.value("depends", Strings());
  }
  for (Strings needed{"python", "pip"}; !needed.empty();) {
    const auto package = unpinned.extract(name_in(needed.back()));
    needed.pop_back();
    if (package) append(needed, package.mapped());
  }
  for (const auto& spec : request.packages()) {
    if (is_pinned(spec)) unpinned.erase(name_in(spec));
  }
  return unpinned.empty();
}

}  // namespace rayenv::conda
