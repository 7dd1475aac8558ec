// runtime_env={"pip": [LINE...]}, or {"pip": {"packages": [LINE...], ...}} as in Ray.
#include <rayenv/sdk.hpp>

#include "virtualenv/virtualenv.h"

namespace rayenv::pip {
namespace {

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

Status install(const Spec& spec, const shared::Virtualenv& venv) {
  if (!spec.pip_version.empty()) {
    RAYENV_TRY(venv.pip({"install", "--disable-pip-version-check", "pip" + spec.pip_version}));
  }
  if (!spec.packages.empty()) {
    RAYENV_ASSIGN(requirements, venv.write_requirements(spec.packages));
    Strings args{"install", "-r", requirements};
    append(args, spec.install_options);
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
    const auto add_to_key = [&](shared::InstallKey& key) {
      key.add_text(spec.check ? "checked" : "");
      if (!spec.pip_version.empty()) key.add_requirements({"pip" + spec.pip_version});
    };
    return shared::use_virtualenv(
        call, {kInfo.name, spec.packages, spec.install_options, add_to_key,
               [&](const auto& venv) { return install(spec, venv); }, !spec.packages.empty()});
  }
};

}  // namespace rayenv::pip

RAYENV_PLUGIN(rayenv::pip::Pip)
