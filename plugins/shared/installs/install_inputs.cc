#include "installs/install_inputs.h"

#include "keys/fingerprint.h"

namespace rayenv::shared {

// NOLINTNEXTLINE(misc-use-anonymous-namespace): they must be beside the type.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(InstallReport, format, packages_dir, records,
                                                file_prefixes, lines_are_pinned, all_are_pinned,
                                                has_builds, projects, editables, files,
                                                has_only_packages, node_files, inputs)

namespace {

constexpr const char* kReportFile = "install.json";
constexpr std::string_view kInWorkingDir = "<working_dir>";

// Ray adds these variables either to the job supervisor's env or to the env of the job's workers.
bool is_added_by_ray(const std::string& name) {
  return name == "RAY_worker_niceness" || name.starts_with("RAY_EXPERIMENTAL_NOSET_") ||
         name == "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR";
}

// These variables differ between two starts of the same node.
bool is_volatile_variable(const std::string& name) {
  return name.starts_with("RAY_") || name.starts_with("RAYENV") ||
         contains({"_", "OLDPWD", "PWD", "SHLVL"}, name);
}

Result<InstallReport> parse_report(const fs::path& file) {
  RAYENV_ASSIGN(text, read_file(file));
  return Json::parse(text).get<InstallReport>();
}

}  // namespace

Result<InstallReport> describe_install(const Call& call, const Scratch& scratch,
                                       const InstallRequest& request, const fs::path& entry,
                                       const InstallLayout& layout) {
  auto lines = Json::array();
  for (const auto& [requirement, only_constrains] : request.lines) {
    lines.push_back({{"text", requirement.text},
                     {"marker", requirement.marker},
                     {"name", requirement.name},
                     {"location", requirement.location},
                     {"is_fixed", requirement.is_fixed},
                     {"only_constrains", only_constrains}});
  }
  const Json question{{"lines", lines}, {"tools", layout.tools}, {"only_pips", layout.only_pips}};
  RAYENV_TRY(write_file(scratch.root() / "question.json", to_json_text(question)));
  const Strings python{entry / layout.python};
  RAYENV_TRY(call.run(scratch.script_command(python, "describe_install.py", {scratch.root()}))
                 .context("cannot list the installed packages"));
  RAYENV_ASSIGN(report, parse_report(scratch.root() / "answer.json"));
  if (request.has_unread_lines) report.lines_are_pinned = false;
  return report;
}

Status write_report(const fs::path& entry, const InstallReport& report) {
  return write_file(entry / kReportFile, to_json_text(report));
}

Result<InstallReport> read_report(const fs::path& entry) {
  return parse_report(entry / kReportFile);
}

Result<std::string> cluster_name(const Call& call) {
  RAYENV_ASSIGN(folder, call.store_entry({"cluster", "", RAYENV_ENTRY_THIS_CLUSTER},
                                         [](const fs::path&) { return Status(); }));
  return folder.parent_path().filename().string();
}

Result<Variables> InstallInputs::of(const InstallReport& report, bool is_prepared) const {
  Variables inputs;
  // A source build depends on the newest build tools, and on the machine's libraries.
  const bool is_settled = is_prepared || (report.all_are_pinned && !report.has_builds);
  if (!report.lines_are_pinned || !is_settled) inputs[kClusterInput];
  if (report.has_builds) inputs["env_vars"];
  if (report.has_builds && !is_prepared) inputs["node_variables"];
  if (!request_.repositories.empty()) {
    // A source build may also have taken its build tools from a local repository.
    inputs["packages:" +
           (report.has_builds && !is_prepared ? "*" : join(report.file_prefixes, "/"))];
  }
  const auto uri = Value(call_.runtime_env(), "")["working_dir"].string().value_or("");
  // A build may read and write anywhere in an unpacked working_dir. That folder's path identifies
  // its content, so the path is the input.
  const bool ties_to_folder = !is_prepared && !to_lower(uri).starts_with("local://");
  for (const auto& path : report.projects) {
    const auto name = with_placeholder(path);
    inputs[ties_to_folder && name != path ? "working_dir" : "project:" + name];
  }
  for (const auto& path : report.editables) {
    if (with_placeholder(path) != path) inputs["working_dir"];
    for (const char* file : {"/pyproject.toml", "/setup.cfg", "/setup.py"}) {
      inputs["file:" + with_placeholder(path) + file];
    }
  }
  for (const auto& path : report.files) inputs["file:" + with_placeholder(path)];
  return current_values(std::move(inputs));
}

Result<Variables> InstallInputs::current_values(Variables inputs) const {
  for (auto& [name, value] : inputs) {
    RAYENV_ASSIGN(present, value_of(name));
    value = hash_text(present);
  }
  return inputs;
}

Result<std::string> InstallInputs::all_variables() const {
  RAYENV_ASSIGN(inputs, current_values({{"env_vars", ""}, {"node_variables", ""}}));
  return hash_text(to_json_text(inputs));
}

Result<std::string> InstallInputs::value_of(const std::string& name) const {
  if (name == kClusterInput) return cluster_name(call_);
  if (name == "node_variables") return node_variables();
  if (name == "working_dir") return working_dir();
  if (name == "env_vars") {
    std::string text;
    for (const auto& item : env_vars_.items()) {
      if (!is_added_by_ray(item.key())) text += to_json_text({item.key(), item.value()});
    }
    return text.find(kWorkingDirVariable) == std::string::npos ? text : text + working_dir();
  }
  const auto kind = name.substr(0, name.find(':'));
  auto argument = name.substr(kind.size() + 1);
  if (kind == "packages") {
    std::string text;
    for (const auto& [path, depth] : request_.repositories) {
      text += argument == "*" ? repository_fingerprint(path, depth) + file_fingerprint(path)
                              : packages_fingerprint(path, depth, split(argument, '/'));
    }
    return text;
  }
  if (argument.starts_with(kInWorkingDir)) argument.replace(0, kInWorkingDir.size(), working_dir());
  return kind == "project" ? project_fingerprint(argument) : file_fingerprint(argument);
}

Result<std::string> InstallInputs::node_variables() const {
  RAYENV_ASSIGN(variables, call_.job_env());
  std::erase_if(variables, [&](const auto& variable) {
    return env_vars_.contains(variable.first) || is_volatile_variable(variable.first);
  });
  return to_json_text(variables);
}

std::string InstallInputs::working_dir() const {
  return call_.fact(RAYENV_FACT_WORKING_DIR).value_or("");
}

std::string InstallInputs::with_placeholder(const std::string& path) const {
  if (working_dir().empty()) return path;
  std::error_code ignored;
  const auto root = fs::weakly_canonical(working_dir(), ignored).native();
  const auto real = fs::weakly_canonical(path, ignored).native();
  return (real + "/").starts_with(root + "/")
             ? std::string(kInWorkingDir) + real.substr(root.size())
             : path;
}

}  // namespace rayenv::shared
