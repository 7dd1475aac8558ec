// runtime_env={"uv": [LINE...]}, or {"uv": {"packages": [LINE...], ...}} as in Ray.
#include <rayenv/sdk.hpp>

#include "virtualenv.h"

namespace rayenv::uv {
namespace {

constexpr const char* kHelper =
#include "helper.inc"
    ;

constexpr const char* kSchemas = R"({"uv": {
  "type": ["array", "object"],
  "description": "a list of requirements, or a dict with packages, uv_check, uv_version and uv_pip_install_options",
  "items": {"type": "string"},
  "properties": {
    "packages": {"type": "array", "items": {"type": "string"}},
    "uv_check": {"type": "boolean"},
    "uv_version": {"type": "string"},
    "uv_pip_install_options": {"type": "array", "items": {"type": "string"}}
  },
  "required": ["packages"],
  "additionalProperties": false,
  "examples": [[]]
}})";

struct Spec {
  Strings packages;
  Strings options;
  std::string uv_version;
  bool check = false;
};

// Replaces each $NAME and ${NAME} that is set, as Ray does for this field.
std::string expand(std::string text, const std::map<std::string, std::string>& variables) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const size_t brace = text[at + 1] == '{' ? 1 : 0;
    size_t end = at + 1 + brace;
    while (in_name(text[end])) ++end;
    const auto found = variables.find(text.substr(at + 1 + brace, end - at - 1 - brace));
    const bool known = found != variables.end() && (brace == 0 || text[end] == '}');
    if (known) text.replace(at, end + brace - at, found->second);
    at += known ? found->second.size() : 1;
  }
  return text;
}

Result<Spec> read_spec(const Call& call) {
  const auto field = call.spec();
  RAYENV_ASSIGN(packages, (field.json().is_array() ? field : field["packages"]).strings());
  Spec spec{packages, field["uv_pip_install_options"].strings().value_or({"--no-cache"}),
            field["uv_version"].string().value_or(""), field["uv_check"].json() == true};
  RAYENV_ASSIGN(variables, call.job_env());
  for (auto* texts : {&spec.packages, &spec.options}) {
    for (auto& text : *texts) text = expand(text, variables);
  }
  return spec;
}

// Ray's default, --no-cache, only saves disk. Any other choice of a cache is the job's or the
// node's.
Result<bool> may_use_shelf(const Call& call, const Spec& spec) {
  RAYENV_ASSIGN(variables, call.job_env());
  const auto is_about_cache = [](const std::string& option) {
    return option == "-n" || option == "--offline" || option.find("-cache") != std::string::npos;
  };
  // uv's cache would keep a signed URL.
  const auto has_query = [](const std::string& line) {
    return line.find('?', line.find("://")) != std::string::npos;
  };
  return std::ranges::none_of(spec.packages, has_query) && !variables.contains("UV_NO_CACHE") &&
         !variables.contains("UV_OFFLINE") &&
         (spec.options == Strings{"--no-cache"} ||
          (!variables.contains("UV_CACHE_DIR") &&
           std::ranges::none_of(spec.options, is_about_cache)));
}

Status install(const Call& call, const Spec& spec, const shared::Virtualenv& venv) {
  if (spec.packages.empty()) return {};
  RAYENV_ASSIGN(shelved, may_use_shelf(call, spec));
  RAYENV_ASSIGN(shelf, call.shelf());
  // uv's own keys leave out the compiler's settings.
  const auto cache = shelf / ("cache-" + venv.build_digest());
  const auto helper = [&](const char* verb) {
    return call.output(venv.command({venv.python(), "-I", "-c", kHelper, verb, cache}));
  };
  auto program = helper("find");
  RAYENV_TRY(program.status());
  if (program->empty() || !spec.uv_version.empty()) {
    RAYENV_TRY(venv.pip({"install", "--disable-pip-version-check", "--no-cache-dir",
                         "uv" + spec.uv_version})
                   .hint("pip fetches uv unless the node has it, in the version asked for"));
    program = helper("find");
    RAYENV_TRY(program.status());
  }
  const auto uv = [&](const Strings& args) {
    auto command = venv.command({*program, "pip"});
    append(command.args, args);
    append(command.env, {"UV_PYTHON=" + venv.python().string(), "UV_SYSTEM_PYTHON"});
    // Through a hard link, a worker could write to a cache that nobody checks.
    command.env.push_back(shelved ? "UV_CACHE_DIR=" + cache.string() : "UV_LINK_MODE=copy");
    return call.run(command).context("`uv pip " + args.front() + "` failed");
  };
  RAYENV_TRY(helper("begin").status());
  RAYENV_ASSIGN(requirements, venv.write_requirements(spec.packages));
  Strings args{"install", "-r", requirements};
  append(args, spec.options);
  if (shelved) std::erase(args, "--no-cache");
  // Without it, uv would take an index's or a folder's last state from its cache.
  if (shelved) args.emplace_back("--refresh");
  RAYENV_TRY(uv(args));
  if (spec.check) RAYENV_TRY(uv({"check"}));
  return helper("end").status();
}

}  // namespace

struct Uv {
  static constexpr Info kInfo{
      .name = "uv", .version = "1.0.0", .priority = 29, .field_schemas = kSchemas};

  Status create(Call& call) const {
    RAYENV_ASSIGN(spec, read_spec(call));
    const auto add_to_key = [&](shared::InstallKey& key) {
      key.add_text(spec.check ? "checked" : "");
      if (!spec.uv_version.empty()) key.add_requirements({"uv" + spec.uv_version});
      for (const auto& folder : key.settings_folders()) key.add_settings(folder / "uv/uv.toml");
      key.add_settings("/etc/uv/uv.toml");
    };
    return shared::use_virtualenv(call,
                                  {spec.packages, spec.options, add_to_key,
                                   [&](const auto& venv) { return install(call, spec, venv); }});
  }
};

}  // namespace rayenv::uv

RAYENV_PLUGIN(rayenv::uv::Uv)
