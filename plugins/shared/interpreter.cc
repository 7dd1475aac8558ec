#include "interpreter.h"

#include <gnu/libc-version.h>
#include <sys/stat.h>

#include "fingerprint.h"

namespace rayenv::shared {
namespace {

constexpr const char* kDescribe =
#include "describe_python.inc"
    ;

Result<Strings> or_node_python(const Call& call, const Json& chosen) {
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  return chosen.empty() ? Strings{node_python} : chosen.get<Strings>();
}

// The answer is stored, since starting Python would be most of a reused env's time.
Result<Json> describe(const Call& call, const Strings& python) {
  struct stat program {};
  ::stat(python.front().c_str(), &program);
  const auto venv = fs::path(python.front()).parent_path().parent_path();
  Json key{kDescribe, python, program.st_size, program.st_mtim.tv_sec,
           file_fingerprint(venv / "pyvenv.cfg")};
  for (const char* name : {"HOME", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE"}) {
    key.push_back(std::getenv(name) == nullptr ? "" : std::getenv(name));
  }
  // A command of several words may lead to another interpreter at any time.
  const Entry entry{to_json_text(key), "about " + python.front(),
                    python.size() > 1 ? RAYENV_ENTRY_THIS_CLUSTER : 0};
  RAYENV_ASSIGN(folder, call.store_entry(entry, [&](const fs::path& empty) -> Status {
    auto command = python;
    append(command, {"-c", kDescribe});
    RAYENV_ASSIGN(output, call.output({.args = command, .env = {"PYTHONPATH"}, .cwd = empty}));
    const auto lines = split(output, '\n');
    if (lines.empty() || !Json::accept(lines.back()))
      return error("cannot query " + python.front());
    return write_file(empty / "python.json", lines.back());
  }));
  RAYENV_ASSIGN(text, read_file(folder / "python.json"));
  return Json::parse(text);
}

// Their names hold their versions.
std::string packages_in(const fs::path& folder) {
  std::set<std::string> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".dist-info") || name.ends_with(".egg-info")) found.insert(name);
    if (name.ends_with(".pth") || name.ends_with(".egg-link")) {
      found.insert(name + file_fingerprint(entry.path()));
    }
  }
  return join({found.begin(), found.end()}, "/");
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

Result<InstallKey> key_for_python(const Call& call, const Strings& python) {
  RAYENV_ASSIGN(variables, call.job_env());
  InstallKey key(variables);
  for (const auto& folder : split(key.variable("PYTHONPATH"), ':')) {
    if (const auto found = packages_in(folder); !found.empty()) key.add_build_text(found);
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
    if (fs::exists(folder, ignored)) key.add_build_text(folder + ":" + packages_in(folder));
  }
  return key;
}

}  // namespace rayenv::shared
