#include "installs/interpreter.h"

#include <gnu/libc-version.h>
#include <sys/stat.h>

#include "keys/fingerprint.h"

namespace rayenv::shared {
namespace {

constexpr const char* kDescribe =
#include "describe_python.inc"
    ;

constexpr const char* kFirstReleasesPth =
    "import os; os.environ.get(\"RAYENV\") == \"0\" or "
    "__import__(\"rayenv._switch\")._switch.watch_for_ray()\n";

Result<Strings> or_node_python(const Call& call, const Json& chosen) {
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  return chosen.empty() ? Strings{node_python} : chosen.get<Strings>();
}

// Returns the output of describe_python.py. It is cached in the store, since starting Python would
// take most of the time of a setup that reuses an install.
Result<Json> describe(const Call& call, const Strings& python) {
  struct stat program {};
  ::stat(python.front().c_str(), &program);
  const auto venv = fs::path(python.front()).parent_path().parent_path();
  Json key{kDescribe, python, program.st_size, program.st_mtim.tv_sec,
           file_fingerprint(venv / "pyvenv.cfg")};
  for (const char* name : {"HOME", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE"}) {
    key.push_back(std::getenv(name) == nullptr ? "" : std::getenv(name));
  }
  // A command of several words may start a different interpreter at any time.
  const Entry entry{to_json_text(key), "about " + python.front(),
                    python.size() > 1 ? RAYENV_ENTRY_THIS_CLUSTER : 0};
  RAYENV_ASSIGN(folder, call.store_entry(entry, [&](const fs::path& empty) -> Status {
    auto command = python;
    append(command, {"-c", kDescribe});
    RAYENV_ASSIGN(about, ask_python(call, {.args = command, .env = {"PYTHONPATH"}, .cwd = empty}));
    return write_file(empty / "python.json", to_json_text(about));
  }));
  RAYENV_ASSIGN(text, read_file(folder / "python.json"));
  return Json::parse(text);
}

// Lists the packages in `folder` by their metadata folders, whose names include the version. The
// current key format leaves out rayenv, which does not affect an installer.
std::string packages_in(const fs::path& folder, KeyFormat format) {
  std::set<std::string> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("rayenv-") || name == "rayenv.pth") {
      if (format == KeyFormat::kCurrent) continue;
      found.insert(name == "rayenv.pth" ? name + hash_text(kFirstReleasesPth)
                                        : "rayenv-0.1.0.dist-info");
      continue;
    }
    if (name.ends_with(".dist-info") || name.ends_with(".egg-info")) found.insert(name);
    if (name.ends_with(".pth") || name.ends_with(".egg-link")) {
      found.insert(name + file_fingerprint(entry.path()));
    }
  }
  return join({found.begin(), found.end()}, "/");
}

}  // namespace

Result<Json> ask_python(const Call& call, const Command& command) {
  RAYENV_ASSIGN(output, call.output(command));
  const auto lines = split(output, '\n');
  if (lines.empty() || !Json::accept(lines.back())) {
    return error("cannot query " + command.args.front());
  }
  return Json::parse(lines.back());
}

Result<Strings> python_so_far(const Call& call) {
  return or_node_python(call, call.launch()["interpreter"]);
}

Result<Strings> base_python(const Call& call) {
  const auto before = call.fact(RAYENV_FACT_INSTALL_PYTHON);
  return before.ok() ? or_node_python(call, Json::parse(*before)) : python_so_far(call);
}

Result<InstallKey> key_for_python(const Call& call, const Strings& python, KeyFormat format) {
  RAYENV_ASSIGN(variables, call.job_env());
  InstallKey key(variables, format);
  for (const auto& folder : split(key.variable("PYTHONPATH"), ':')) {
    if (const auto found = packages_in(folder, format); !found.empty()) key.add_build_text(found);
  }
  if (const auto platform = call.fact(RAYENV_FACT_PLATFORM); platform.ok()) {
    key.add_build_text(to_json_text({python, *platform}));
    return key;
  }
  RAYENV_ASSIGN(about, describe(call, python));
  key.add_build_text(to_json_text({about["identity"], ::gnu_get_libc_version()}));
  key.add_settings(fs::path(about["prefix"].get<std::string>()) / "pip.conf");
  for (const auto& folder : about["folders"].get<Strings>()) {
    std::error_code ignored;
    if (fs::exists(folder, ignored)) key.add_build_text(folder + ":" + packages_in(folder, format));
  }
  return key;
}

Result<std::string> node_files_stamp(const Call& call, const Strings& python) {
  if (call.fact(RAYENV_FACT_PLATFORM).ok()) return std::string();
  RAYENV_ASSIGN(about, describe(call, python));
  const fs::path prefix = about["prefix"].get<std::string>();
  return fs::exists(prefix / "pyvenv.cfg") ? virtualenv_stamp(prefix) : "";
}

}  // namespace rayenv::shared
