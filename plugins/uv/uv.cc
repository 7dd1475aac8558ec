// runtime_env={"uv": [LINE...]}, or {"uv": {"packages": [LINE...], ...}} as in Ray.
#include <cstring>
#include <rayenv/sdk.hpp>

#include "virtualenv/virtualenv.h"
#include "wheel_cache.h"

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

using Spec = shared::InstallerSpec;

// Replaces each $NAME and ${NAME} that is set, as Ray does for this field.
std::string expand(std::string text, const shared::Variables& variables) {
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

class UvRun {
 public:
  UvRun(const Spec& spec, shared::Virtualenv& venv) : spec_(spec), venv_(venv) {}

  Status install() {
    RAYENV_TRY(find_program());
    RAYENV_ASSIGN(requirements, venv_.write_requirements(spec_.packages));
    RAYENV_TRY(install_from(requirements).context("`uv pip install` failed"));
    if (spec_.check) RAYENV_TRY(call_.run(command("check", {})).context("`uv pip check` failed"));
    RAYENV_TRY(helper("end").status());
    fs::remove_all(venv_.entry / kUnreadableRecords);
    return {};
  }

 private:
  static constexpr const char* kUnreadableRecords = "unreadable-records";

  Result<std::string> helper(const char* verb) const {
    return call_.output(venv_.scratch.command(
        {venv_.python(), "-I", "-c", kHelper, verb, venv_.entry / kUnreadableRecords}));
  }

  Status find_program() {
    auto program = helper("begin");
    RAYENV_TRY(program.status());
    if (program->empty() || !spec_.version.empty()) {
      RAYENV_TRY(venv_
                     .pip({"install", "--disable-pip-version-check", "--no-cache-dir",
                           "uv" + spec_.version})
                     .hint("pip fetches uv unless the node has the requested version"));
      program = helper("begin");
    }
    program_ = program.value_or("");
    return program.status();
  }

  static bool has_option(const Strings& options, const std::string& name) {
    return std::ranges::any_of(options, [&](const std::string& option) {
      return option == name || option.starts_with(name + "=");
    });
  }

  // rayenv's settings are passed as flags, since a source build would inherit variables.
  Command command(const std::string& verb, const Strings& options) const {
    auto result = venv_.scratch.command({program_, "pip", verb});
    if (!has_option(options, "--python") && !has_option(options, "-p")) {
      append(result.args, {"--python", venv_.python()});
    }
    // A hard link would let a worker write to uv's cache.
    if (verb == "install" && !has_option(options, "--link-mode"))
      result.args.emplace_back("--link-mode=copy");
    append(result.args, options);
    if (!venv_.start_dir.empty()) {
      // Relative paths start in the working_dir. As under Ray, its uv settings do not apply.
      if (!has_option(options, "--project")) append(result.args, {"--project", result.cwd});
      result.cwd = venv_.start_dir;
    }
    return result;
  }

  Status install_from(const fs::path& requirements) {
    auto own = spec_.options;
    append(own, {"-r", requirements});
    auto options = own;
    // Skip the wheel cache if the job chose a cache or a link mode other than Ray's default.
    if (!has_option(options, "--link-mode") && std::erase(options, "--no-cache") > 0) {
      const auto cache = venv_.scratch.temp() / "uv";
      // --refresh makes uv ask the server whether each wheel has changed.
      append(options, {"--cache-dir", cache, "--refresh"});
      RAYENV_ASSIGN(shelf, call_.shelf());
      restore_metadata(shelf, cache);
      // The dry run also fails if a setting such as `offline` conflicts with --refresh.
      if (const auto plan = dry_run(options); plan.ok()) {
        restore_wheels(shelf, cache, *plan);
        RAYENV_TRY(call_.run(command("install", options)));
        venv_.has_builds = has_source_builds(cache);
        keep_wheels(cache, shelf, secrets());
        return {};
      }
    }
    venv_.has_builds = !marks_its_builds();
    return call_.run(command("install", own));
  }

  Result<std::string> dry_run(Strings options) const {
    options.emplace_back("--dry-run");
    auto trial = command("install", options);
    trial.args.insert(trial.args.begin(), {"/bin/sh", "-c", R"(exec "$@" 2>&1)", "uv"});
    return call_.output(trial);
  }

  // Since 0.9, uv leaves uv_build.json in each package that it has built.
  bool marks_its_builds() const {
    const auto words =
        split(call_.output(venv_.scratch.command({program_, "--version"})).value_or(""), ' ');
    return words.size() > 1 && ::strverscmp(words[1].c_str(), "0.9") >= 0;
  }

  // Returns the env_vars values that may be tokens. A private index may have one in its URL's path.
  Strings secrets() const {
    constexpr size_t kShortest = 8;
    const auto variables = call_.runtime_env().value("env_vars", Json::object());
    Strings values;
    for (const auto& value : variables) {
      const std::string text = value.is_string() ? value : "";
      if (text.size() >= kShortest && text.find("://") == std::string::npos) values.push_back(text);
    }
    return values;
  }

  const Spec& spec_;
  shared::Virtualenv& venv_;
  const Call& call_ = venv_.call;
  std::string program_;
};

}  // namespace

struct Uv {
  static constexpr Info kInfo{
      .name = "uv", .version = "1.0.0", .priority = 29, .field_schemas = kSchemas};

  Status create(Call& call) const {
    RAYENV_ASSIGN(spec, read_spec(call));
    RAYENV_ASSIGN(shelf, call.shelf());
    remove_legacy_caches(shelf);
    const auto install = [&](shared::Virtualenv& venv) {
      return spec.packages.empty() ? Status() : UvRun(spec, venv).install();
    };
    return shared::use_virtualenv(
        call, {.name = kInfo.name, .spec = spec, .run = install, .settings_file = "uv/uv.toml"});
  }
};

}  // namespace rayenv::uv

RAYENV_PLUGIN(rayenv::uv::Uv)
