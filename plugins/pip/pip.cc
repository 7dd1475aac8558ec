// runtime_env={"pip": [LINE...]}, or {"pip": {"packages": [LINE...], ...}} as in Ray.
#include <rayenv/sdk.hpp>

#include "install_key.h"

namespace rayenv::pip {
namespace {

constexpr const char* kMakeVenv =
#include "layered_venv.inc"
    ;

struct Spec {
  Strings packages;
  bool check = false;
  std::string pip_version;
  Strings install_options{"--disable-pip-version-check", "--no-cache-dir"};
};

Result<Spec> read_spec(const Value& field) {
  const bool is_list = field.json().is_array();
  if (!is_list && !field.json().is_object()) {
    return field.expected("a list of requirements, or a dict with 'packages'");
  }
  if (!is_list) {
    RAYENV_TRY(field.only_keys({"packages", "pip_check", "pip_version", "pip_install_options"}));
  }
  RAYENV_ASSIGN(packages, (is_list ? field : field["packages"]).strings());
  Spec spec;
  spec.packages = std::move(packages);
  if (field["pip_check"].present()) {
    RAYENV_ASSIGN(check, field["pip_check"].boolean());
    spec.check = check;
  }
  if (field["pip_version"].present()) {
    RAYENV_ASSIGN(version, field["pip_version"].string());
    spec.pip_version = version;
  }
  if (field["pip_install_options"].present()) {
    RAYENV_ASSIGN(options, field["pip_install_options"].strings());
    spec.install_options = options;
  }
  return spec;
}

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

Status install(const Call& call, const Spec& spec, Strings python, const fs::path& folder) {
  RAYENV_ASSIGN(ray_version, call.fact(RAYENV_FACT_NODE_RAY_VERSION));
  const auto venv = folder / "virtualenv";
  // Commands run in an empty folder, where no module can shadow pip. Builds leave their files
  // there too, so a cancelled one leaves nothing elsewhere.
  const auto scratch = folder / "scratch";
  fs::create_directory(scratch);
  append(python, {"-c", kMakeVenv, venv});
  RAYENV_TRY(call.run({.args = python, .cwd = scratch, .in_env = true})
                 .context("cannot make a virtualenv"));

  const auto pip = [&](const Strings& args) {
    Command command{{venv / "bin/python", "-m", "pip"},
                    {"PYTHONHOME", "TMPDIR=" + scratch.string()},
                    scratch,
                    true,
                    true};
    command.args.insert(command.args.end(), args.begin(), args.end());
    return call.run(command).context("`pip " + args.front() + "` failed");
  };
  if (!spec.pip_version.empty()) {
    RAYENV_TRY(pip({"install", "--disable-pip-version-check", "pip" + spec.pip_version}));
  }
  if (!spec.packages.empty()) {
    const auto requirements = scratch / "rayenv-requirements.txt";
    RAYENV_TRY(write_file(requirements, join(spec.packages, "\n") + "\n"));
    Strings args{"install", "-r", requirements};
    args.insert(args.end(), spec.install_options.begin(), spec.install_options.end());
    RAYENV_TRY(pip(args));
  }
  if (spec.check) RAYENV_TRY(pip({"check", "--disable-pip-version-check"}));
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
  return check_ray_unchanged(venv, ray_version);
}

}  // namespace

struct Pip {
  static constexpr Info kInfo{
      .name = "pip", .version = "1.0.0", .priority = 30, .field_schemas = R"({"pip": {
    "description": "a list of requirements, or a dict with packages, pip_check, pip_version and pip_install_options",
    "examples": [[]]
  }})"};

  Status validate(Call& call) const { return read_spec(call.spec()).status(); }

  Status create(Call& call) const {
    RAYENV_ASSIGN(spec, read_spec(call.spec()));
    RAYENV_ASSIGN(variables, call.job_env());
    Strings inputs = spec.packages;
    inputs.push_back(join(spec.install_options, " "));
    inputs.push_back(spec.pip_version + (spec.check ? " checked" : ""));
    // An earlier plugin may have chosen another Python, such as an image's.
    RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
    Strings python = call.launch()["interpreter"];
    if (python.empty()) python = {node_python};
    const auto base = to_json_text({python, call.fact(RAYENV_FACT_PLATFORM).value_or("")});
    RAYENV_ASSIGN(folder,
                  call.store(base + install_key(inputs, variables), [&](const fs::path& empty) {
                    return install(call, spec, python, empty);
                  }));

    // What the virtualenv's `activate` script would do.
    const auto venv = folder / "virtualenv";
    RAYENV_TRY(call.set_interpreter({venv / "bin/python"}));
    RAYENV_TRY(call.prepend_path("PATH", venv / "bin"));
    RAYENV_TRY(call.set_env("VIRTUAL_ENV", venv.native(), RAYENV_EDIT_OVERRIDE));
    RAYENV_TRY(call.unset_env("PYTHONHOME", RAYENV_EDIT_OVERRIDE));
    return call.mount(venv);
  }
};

}  // namespace rayenv::pip

RAYENV_PLUGIN(rayenv::pip::Pip)
