#include "uv_project.h"

#include <sys/stat.h>

#include "installs/install_inputs.h"
#include "keys/fingerprint.h"
#include "layer.h"

namespace rayenv::uv_run {
namespace {

// With one of these in uv's settings, a build needs the dependencies beside it, or uv installs
// something else, or in another place.
constexpr const char* kSignsOfOwnLayout[] = {
    "no-build-isolation", "NO_BUILD_ISOLATION", "symlink",       "UV_CONFIG_FILE",
    "UV_ISOLATED",        "UV_NO_INSTALL",      "UV_NO_PROJECT", "UV_NO_SYNC",
    "UV_PROJECT",         "UV_VENV_",           "UV_WORKING_DIR"};

// Returns the lines of a pyproject.toml that may be uv's settings. Other lines, such as the
// project's version, reach the dependencies only through the lock.
std::string uv_settings_in(const std::string& pyproject) {
  std::string settings;
  bool is_uvs = true;
  for (const auto& line : split(pyproject, '\n')) {
    const auto text = trim(line);
    if (line.starts_with('[')) {
      is_uvs = text.find("tool") != std::string::npos &&
               (text.find("uv") != std::string::npos || text.find('.') == std::string::npos);
    }
    if (is_uvs) settings += line + "\n";
  }
  return settings;
}

// Returns whether the lock has packages from anywhere but one index and the project's own folders.
bool has_several_sources(const std::string& lock) {
  std::set<std::string> sources;
  for (const auto& line : split(lock, '\n')) {
    const auto is = [&](const std::string& kind) { return line.starts_with("source = { " + kind); };
    if (is("git") || is("url") || is("path")) return true;
    if (is("registry")) sources.insert(line);
  }
  return sources.size() > 1;
}

std::string identity_of(const fs::path& program) {
  struct stat file {};
  ::stat(program.c_str(), &file);
  return std::to_string(file.st_size) + " " + std::to_string(file.st_mtim.tv_sec);
}

// Returns a text that identifies the lock's indexes. A lock has no hashes for the wheels of a local
// folder, so such a folder counts by its content.
Result<std::string> indexes_in(const fs::path& lock_file) {
  constexpr std::string_view kSource = R"(source = { registry = ")";
  RAYENV_ASSIGN(lock, read_file(lock_file));
  std::set<std::string> indexes;
  for (const auto& line : split(lock, '\n')) {
    if (line.starts_with(kSource)) {
      indexes.insert(line.substr(kSource.size(), line.rfind('"') - kSource.size()));
    }
  }
  std::string text;
  for (const auto& index : indexes) {
    const auto identity = index.starts_with("http")
                              ? index
                              : shared::repository_fingerprint(lock_file.parent_path() / index, 2);
    if (identity.empty() || index.starts_with("file:")) return error("cannot read all of " + index);
    text += identity + "\n";
  }
  return text;
}

}  // namespace

UvProject::UvProject(const Call& call, const UvCommand& command, fs::path folder,
                     shared::Variables variables)
    : call_(call),
      command_(command),
      folder_(std::move(folder)),
      variables_(std::move(variables)),
      pyproject_(read_file(folder_ / "pyproject.toml").value_or("")) {
  Strings parts = command.with("", {command.selection, command.settings});
  parts.push_back(uv_settings_in(pyproject_));
  auto folders = shared::InstallKey(variables_).settings_folders();
  folders.emplace_back("/etc");
  for (const auto& each : folders) parts.push_back(read_file(each / "uv/uv.toml").value_or(""));
  parts.push_back(read_file(folder_ / "uv.toml").value_or(""));
  for (const auto& [name, value] : variables_) {
    if (name.starts_with("UV_") && name != "UV_RUN_RECURSION_DEPTH") append(parts, {name, value});
  }
  settings_ = join(parts, "\n");
}

bool UvProject::can_use_layer(const fs::path& layer) const {
  const auto is_set = [&](const char* sign) { return settings_.find(sign) != std::string::npos; };
  if (command_.has_own_layout || pyproject_.empty() ||
      std::ranges::any_of(kSignsOfOwnLayout, is_set)) {
    return false;
  }
  const auto lock = read_file(folder_ / "uv.lock");
  // uv skips an added package that the project already has, but would not see it in the base.
  if (!command_.additions.empty() && (!lock.ok() || has_several_sources(*lock))) return false;
  if (command_.is_isolated) return lock.ok();
  // A dependency in .venv finds the project's .env by searching upwards from its own file.
  if (fs::exists(folder_ / ".env")) return false;
  return !fs::exists(fs::symlink_status(layer)) ||
         is_layer_for(layer, shared::hash_text(settings_));
}

Command UvProject::in(const fs::path& virtualenv, Strings args) const {
  return {std::move(args), {"UV_PROJECT_ENVIRONMENT=" + virtualenv.string()}, folder_, true};
}

Result<Installed> UvProject::install(const fs::path& layer) const {
  RAYENV_TRY(sync_local_packages(layer));
  RAYENV_ASSIGN(key, dependencies_key(layer));
  RAYENV_ASSIGN(base, add_dependencies(layer, key));
  std::error_code ignored;
  return Installed{fs::read_symlink(layer / "bin/python", ignored), key, base};
}

std::string UvProject::inputs_key() const {
  const auto lock = read_file(folder_ / "uv.lock");
  const auto indexes = indexes_in(folder_ / "uv.lock");
  // A member's own pyproject.toml chooses that member's default groups.
  const auto names_member = [](const auto& word) {
    return word.find("-package") != std::string::npos;
  };
  if (!lock.ok() || !indexes.ok() || std::ranges::any_of(command_.selection, names_member))
    return "";
  const auto path = variables_.contains("PATH") ? variables_.at("PATH") : "";
  Strings parts{settings_, pyproject_, *lock, *indexes, path, join(command_.all_options, "\n")};
  for (const char* name : {".python-version", ".python-versions"}) {
    parts.push_back(read_file(folder_ / name).value_or(""));
  }
  return shared::hash_text(join(parts, std::string(1, '\0')));
}

Result<fs::path> UvProject::install_again(const fs::path& layer, const Installed& earlier) const {
  if (!fs::exists(layer)) {
    RAYENV_TRY(
        call_.run(in(layer, command_.with("venv", {{"--quiet", "--python", earlier.python}}))));
  }
  // These are the signs of local packages, and of metadata from files other than pyproject.toml.
  const auto text = pyproject_ + read_file(folder_ / "uv.lock").value_or("");
  const auto has = [&](const char* sign) { return text.find(sign) != std::string::npos; };
  if (std::ranges::any_of(Strings{"{ editable =", "{ directory =", "source = { path =", "workspace",
                                  "dynamic", "[tool.uv.sources"},
                          has, &std::string::c_str)) {
    const auto before = inputs_key();
    RAYENV_TRY(sync_local_packages(layer));
    if (inputs_key() != before) return Status(RAYENV_NOT_FOUND, "uv has updated the lock");
  }
  return add_dependencies(layer, earlier.dependencies_key);
}

Status UvProject::sync_local_packages(const fs::path& layer) const {
  // `uv run --isolated` never writes the lock.
  const auto lock_mode =
      command_.is_isolated && command_.lock_mode.empty() ? Strings{"--locked"} : command_.lock_mode;
  return call_.run(in(layer, command_.with("sync", {command_.selection,
                                                    command_.settings,
                                                    lock_mode,
                                                    {"--inexact", "--only-install-local"}})));
}

Result<fs::path> UvProject::add_dependencies(const fs::path& layer, const std::string& key) const {
  // The envs of one project share its .venv and see each other's writes, as under Ray's agent.
  if (const auto base = base_of(layer)) {
    if (!base->key.starts_with(key)) return error("the project's lock has changed");
    RAYENV_ASSIGN(entry, dependencies(base->key, RAYENV_ENTRY_EXISTING));
    if (entry / "virtualenv" != base->virtualenv) return error("the store has replaced the base");
    return base->virtualenv;
  }
  // Another project's workers may have written to the base.
  auto own_key = key;
  auto entry = dependencies(own_key, RAYENV_ENTRY_UNCHANGED);
  RAYENV_TRY(entry.status());
  // A source build may depend on anything. It is shared only within a cluster, for equal env_vars.
  if (const auto built_for = read_file(*entry / "built-for"); built_for.ok()) {
    RAYENV_ASSIGN(inputs, build_inputs());
    if (inputs != *built_for) entry = dependencies(own_key += inputs, RAYENV_ENTRY_UNCHANGED);
    RAYENV_TRY(entry.status());
  }
  const auto base = *entry / "virtualenv";
  RAYENV_TRY(put_layer_on_base(layer, {base, own_key}, shared::hash_text(settings_)));
  return base;
}

Result<std::string> UvProject::build_inputs() const {
  RAYENV_ASSIGN(cluster, shared::cluster_name(call_));
  return shared::hash_text(cluster + to_json_text(call_.runtime_env().value("env_vars", Json())));
}

Result<std::string> UvProject::dependencies_key(const fs::path& layer) const {
  auto list = in(
      layer,
      command_.with("export", {command_.selection,
                               command_.settings,
                               {"--frozen", "--no-header", "--no-annotate", "--no-emit-local"}}));
  list.env.emplace_back("UV_LOCKED");
  std::erase(list.args, "--compile-bytecode");
  RAYENV_ASSIGN(requirements, call_.output(list));
  RAYENV_ASSIGN(indexes, indexes_in(folder_ / "uv.lock"));
  RAYENV_ASSIGN(config, read_file(layer / "pyvenv.cfg"));
  auto python = split(config, '\n');
  std::erase_if(python, [](const auto& line) {
    return !contains({"home", "uv", "version_info"}, line.substr(0, line.find(' ')));
  });
  RAYENV_ASSIGN(cluster_number, call_.fact(RAYENV_FACT_NODE_CLUSTER_NUMBER));
  return shared::hash_text(to_json_text({settings_, requirements, indexes, python,
                                         identity_of(layer / "bin/python"), cluster_number}));
}

Result<fs::path> UvProject::dependencies(const std::string& key, uint32_t flags) const {
  const Entry entry{"uv run " + key, "the dependencies of a uv project", flags};
  return call_.store_entry(entry, [&](const fs::path& empty) -> Status {
    const auto base = empty / "virtualenv";
    // A hard link would let a worker write to uv's cache.
    auto sync =
        in(base, command_.with("sync", {command_.selection,
                                        command_.settings,
                                        {"--frozen", "--no-install-local", "--link-mode=copy"}}));
    sync.env.emplace_back("UV_LOCKED");
    RAYENV_TRY(call_.run(sync));
    RAYENV_TRY(prepare_base(base));
    if (!has_source_builds(base)) return {};
    RAYENV_ASSIGN(inputs, build_inputs());
    return write_file(empty / "built-for", inputs);
  });
}

}  // namespace rayenv::uv_run
