#include "installs/scratch.h"

namespace rayenv::shared {
namespace {

constexpr std::pair<const char*, const char*> kScripts[] = {
    {
        "describe_install.py",
#include "describe_install.inc"
    },
    {
        "file_copies.py",
#include "file_copies.inc"
    },
    {
        "make_virtualenv.py",
#include "make_virtualenv.inc"
    },
    {
        "move_packages.py",
#include "move_packages.inc"
    },
    {
        "pip_shelf.py",
#include "pip_shelf.inc"
    },
    {
        "run_pip.py",
#include "run_pip.inc"
    },
    {
        "url_versions.py",
#include "url_versions.inc"
    },
};

Result<fs::path> make_unique_folder(const fs::path& parent, const std::string& prefix) {
  std::string name = parent / (prefix + "XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) return system_error("cannot write in " + parent.string());
  return fs::path(name);
}

// Chooses the parent folder as Python's tempfile module does.
Result<fs::path> make_temp_folder(const Call& call) {
  RAYENV_ASSIGN(variables, call.job_env());
  for (const char* name : {"TMPDIR", "TEMP", "TMP"}) {
    if (!variables[name].starts_with('/')) continue;
    if (auto folder = make_unique_folder(variables[name], "r"); folder.ok()) return folder;
  }
  return make_unique_folder("/tmp", "r");
}

}  // namespace

Result<std::unique_ptr<Scratch>> Scratch::make(const Call& call) {
  auto scratch = std::make_unique<Scratch>();
  RAYENV_ASSIGN(session_dir, call.fact(RAYENV_FACT_NODE_SESSION_DIR));
  RAYENV_ASSIGN(root, make_unique_folder(session_dir, "install_"));
  scratch->root_ = root;
  // A container sees the session folder, but not the node's temp folder.
  const bool is_enclosed = call.fact(RAYENV_FACT_PLATFORM).ok();
  auto temp = is_enclosed ? make_unique_folder(root, "r") : make_temp_folder(call);
  if (!temp.ok()) temp = make_unique_folder(root, "r");
  RAYENV_TRY(temp.status());
  scratch->temp_ = *temp;
  fs::create_directory(scratch->cwd());
  fs::create_directory(scratch->script(""));
  for (const auto& [name, text] : kScripts) RAYENV_TRY(write_file(scratch->script(name), text));
  fs::copy_file(scratch->script("run_pip.py"), scratch->script("inner_pip.py"));
  return scratch;
}

Scratch::~Scratch() {
  std::error_code ignored;
  for (const auto& folder : {temp_, root_}) fs::remove_all(folder, ignored);
}

Command Scratch::command(Strings args) const { return {std::move(args), {}, cwd(), true, true}; }

Command Scratch::script_command(Strings python, const std::string& name,
                                const Strings& args) const {
  append(python, {"-B", script(name)});
  append(python, args);
  return {python, {"PYTHONPATH", "PYTHONSAFEPATH"}, cwd(), false, true};
}

}  // namespace rayenv::shared
