#include "virtualenv.h"

#include "interpreter.h"
#include "shelved_pip.h"

namespace rayenv::shared {
namespace {

constexpr const char* kMakeVenv =
#include "layered_venv.inc"
    ;

// A worker with another Ray than its node's cannot join the cluster.
Status check_ray_unchanged(const Virtualenv& venv, const std::string& node_version) {
  for (const auto& entry : fs::directory_iterator(venv.packages())) {
    const std::string name = entry.path().stem();
    if (!name.starts_with("ray-") || entry.path().extension() != ".dist-info") continue;
    if (name.substr(4) == node_version) continue;
    return error("the requirements install Ray " + name.substr(4) + ", but the node runs " +
                 node_version)
        .hint("remove ray from them, or pin it to the node's version");
  }
  return {};
}

// An installer notes a package's URL with its query, which may be a signature.
Status drop_url_queries(const Virtualenv& venv) {
  for (const auto& entry : fs::directory_iterator(venv.packages())) {
    const auto file = entry.path() / "direct_url.json";
    auto json = Json::parse(read_file(file).value_or(""), nullptr, false);
    const auto url = Value(json, "")["url"].string().value_or("");
    if (url.find('?') == std::string::npos) continue;
    json["url"] = url.substr(0, url.find('?'));
    fs::remove(file);  // It may be a hard link.
    RAYENV_TRY(write_file(file, to_json_text(json), 0644));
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
  RAYENV_TRY(drop_url_queries(venv));
  std::error_code ignored;
  fs::remove_all(venv.scratch(), ignored);
  return check_ray_unchanged(venv, ray_version);
}

// The packages, without the options and comments among them.
std::string label_of(const Strings& requirements) {
  auto lines = logical_lines(join(requirements, "\n"));
  std::erase_if(lines, [](const auto& line) { return line.starts_with("--"); });
  return join(lines, ", ");
}

}  // namespace

fs::path Virtualenv::packages() const {
  return fs::directory_iterator(root_ / "lib")->path() / "site-packages";
}

Command Virtualenv::command(Strings args) const {
  return {std::move(args), {"PYTHONHOME", "TMPDIR=" + scratch_.string()}, scratch_, true, true};
}

Status Virtualenv::pip(const Strings& args) const {
  RAYENV_ASSIGN(words, shelved_pip(call_, root_.parent_path(), scratch_, build_digest_));
  words.insert(words.begin(), python());
  append(words, args);
  return call_.run(command(words)).context("`pip " + args.front() + "` failed");
}

Result<fs::path> Virtualenv::write_requirements(const Strings& lines) const {
  const auto file = scratch_ / "rayenv-requirements.txt";
  RAYENV_TRY(write_file(file, join(lines, "\n") + "\n"));
  return file;
}

Status use_virtualenv(const Call& call, const Install& install) {
  RAYENV_ASSIGN(python, base_python(call));
  RAYENV_ASSIGN(key, key_for_python(call, python));
  key.add_requirements(install.requirements);
  key.add_options(install.options);
  install.add_to_key(key);
  RAYENV_ASSIGN(
      entry,
      call.store_entry(key.entry(label_of(install.requirements)), [&](const fs::path& empty) {
        return build(call, python, {call, empty, key.build_digest()}, install.run);
      }));
  const Virtualenv venv(call, entry, key.build_digest());
  RAYENV_TRY(compile_later(call, {venv.python()}, entry, venv.packages()));

  // What the virtualenv's `activate` script would do.
  RAYENV_TRY(call.set_interpreter({venv.python()}, RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.prepend_path("PATH", venv.root() / "bin"));
  RAYENV_TRY(call.set_env("VIRTUAL_ENV", venv.root().native(), RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.unset_env("PYTHONHOME", RAYENV_EDIT_REPLACE));
  return call.mount(venv.root());
}

}  // namespace rayenv::shared
