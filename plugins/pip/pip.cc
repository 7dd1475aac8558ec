// runtime_env={"pip": [LINE...]}, or {"pip": {"packages": [LINE...], ...}} as in Ray.
#include <rayenv/sdk.hpp>

#include "virtualenv/virtualenv.h"

namespace rayenv::pip {
namespace {

Result<shared::InstallerSpec> read_spec(const Value& field) {
  const bool is_list = field.json().is_array();
  if (!is_list && !field.json().is_object()) {
    return field.expected("a list of requirements, or a dict with 'packages'");
  }
  if (!is_list) {
    RAYENV_TRY(field.only_keys({"packages", "pip_check", "pip_version", "pip_install_options"}));
  }
  RAYENV_ASSIGN(packages, (is_list ? field : field["packages"]).strings());
  shared::InstallerSpec spec{packages, {"--disable-pip-version-check", "--no-cache-dir"}};
  if (field["pip_check"].present()) {
    RAYENV_ASSIGN(check, field["pip_check"].boolean());
    spec.check = check;
  }
  if (field["pip_version"].present()) {
    RAYENV_ASSIGN(version, field["pip_version"].string());
    spec.version = version;
  }
  if (field["pip_install_options"].present()) {
    RAYENV_ASSIGN(options, field["pip_install_options"].strings());
    spec.options = options;
  }
  return spec;
}

Status install(const shared::InstallerSpec& spec, const shared::Virtualenv& venv) {
  if (!spec.version.empty()) {
    RAYENV_TRY(venv.pip({"install", "--disable-pip-version-check", "pip" + spec.version}));
  }
  if (!spec.packages.empty()) {
    RAYENV_ASSIGN(requirements, venv.write_requirements(spec.packages));
    Strings args{"install", "-r", requirements};
    append(args, spec.options);
    RAYENV_TRY(venv.pip(args));
  }
  return spec.check ? venv.pip({"check", "--disable-pip-version-check"}) : Status();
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
    const auto run = [&](const shared::Virtualenv& venv) { return install(spec, venv); };
    return shared::use_virtualenv(call, {kInfo.name, spec, run, !spec.packages.empty()});
  }
};

}  // namespace rayenv::pip

RAYENV_PLUGIN(rayenv::pip::Pip)
