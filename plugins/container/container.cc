// Runs an env's workers and setup commands in a container image. The plugin serves Ray's fields
// `image_uri` and `container`, and the field `image`, which Ray's driver allows beside other
// fields.
#include <cstring>
#include <rayenv/sdk.hpp>

#include "images.h"

namespace rayenv::container {
namespace {

constexpr const char* kEnter =
#include "enter.inc"
    ;

constexpr const char* kImageFact = "container.image";
constexpr const char* kPythonFact = ".container.python";
// A delete that is replayed after a crash reads these two facts. If run_options names the
// container, kRenamedFact holds the name that rayenv would have given the container.
constexpr const char* kNameFact = "container.name";
constexpr const char* kRenamedFact = ".container.renamed";
// Set by the cgroup plugin: why no memory limit may be set below the worker's cgroup.
constexpr const char* kNoMemoryLimitFact = ".cgroup.no_memory_limit";

constexpr const char* kFieldSchemas = R"({
  "image": {
    "type": ["string", "object"],
    "description": "an image's name, or a dict with name and run_options",
    "properties": {
      "name": {"type": "string"},
      "run_options": {"type": "array", "items": {"type": "string"}}
    },
    "required": ["name"],
    "additionalProperties": false
  },
  "image_uri": {"type": "string", "description": "an image's name"},
  "container": {
    "type": "object",
    "properties": {
      "image": {"type": "string"},
      "run_options": {"type": "array", "items": {"type": "string"}},
      "worker_path": {"type": "string"}
    }
  }
})";
constexpr const char* kOptionsSchema = R"({"properties": {
  "podman": {
    "type": "array", "items": {"type": "string"}, "minItems": 1, "default": ["podman"],
    "description": "the command, with any global flags"
  }
}})";

struct Spec {
  std::string image;  // Empty if the env names no image.
  Strings run_options;
  std::string options_path;
  std::string worker_path;
};

Result<Spec> read_spec(const Call& call) {
  Spec spec;
  std::string taken;
  for (const std::string name : {"image", "image_uri", "container"}) {
    const auto field = call.spec(name);
    const auto image = field.json().is_string() ? field : field[name == "image" ? "name" : "image"];
    const auto text = image.string().value_or("");
    // As in Ray, an empty image_uri or container is ignored.
    if (text.empty() && (name != "image" || !field.present())) continue;
    if (text.empty() || text.starts_with('-') || text.find('\0') != std::string::npos) {
      return error(image.path() + " is not an image's name").hint("use a name like team/model:v2");
    }
    if (!taken.empty()) {
      return error(taken + " and " + name + " both name an image")
          .hint("keep one field; Ray merges the job's env with the actor's env, so check both");
    }
    taken = name;
    spec = {text, field["run_options"].strings().value_or({}), field["run_options"].path(),
            field["worker_path"].string().value_or("")};
  }
  if (!spec.worker_path.empty() && !spec.worker_path.starts_with('/')) {
    return error("container.worker_path must be an absolute path in the image");
  }
  return spec;
}

// Parses run_options. $NAME expands to the job's env_vars as written, or to the node's variables.
Result<RunOptions> options_of(const Call& call, const Spec& spec) {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    variables[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  if (!call.job_id().empty()) variables["RAY_JOB_ID"] = call.job_id();
  const auto env = call.runtime_env();
  const auto job = Value(env, "")["env_vars"];
  for (const auto& name : job.keys().value_or({}))
    variables[name] = job[name].string().value_or("");
  // Before 2.61, Ray joined the items into a command for a shell.
  const auto ray_version = call.fact(RAYENV_FACT_NODE_RAY_VERSION).value_or("");
  const bool ray_splits = ::strverscmp(ray_version.c_str(), "2.61") < 0;
  return RunOptions::parse(spec.run_options, variables, spec.options_path, ray_splits);
}

Status check_memory_options(const Call& call, const Spec& spec, const RunOptions& options) {
  const auto cause = call.fact(kNoMemoryLimitFact);
  auto flag = options.first_of({"--memory", "-m"});
  for (const auto& setting : options.values({"--cgroup-conf"})) {
    if (setting.starts_with("memory.max")) flag = "--cgroup-conf=memory.max";
  }
  if (!cause.ok() || flag.empty()) return {};
  return error(spec.options_path + " cannot have " + flag + " on this node: " + *cause);
}

std::string node_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Mounts the TLS and token files with which a worker joins the cluster. Returns the variable edits
// to apply before the launch's own edits.
Json add_credentials(Run& run) {
  const auto mount = [&](const fs::path& file) {
    if (!file.is_absolute() || ::access(file.c_str(), R_OK) != 0) return false;
    run.mounts[file.lexically_normal()] = true;
    return true;
  };
  for (const char* name : {"RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT"}) {
    mount(node_variable(name));
  }
  auto token = node_variable("RAY_AUTH_TOKEN_PATH");
  if (token.empty()) token = node_variable("HOME") + "/.ray/auth_token";
  std::error_code ignored;
  token = fs::absolute(token, ignored).lexically_normal();
  const bool needs_file = node_variable("RAY_AUTH_TOKEN").empty() &&
                          to_lower(node_variable("RAY_AUTH_MODE")) != "disabled";
  if (!needs_file || !mount(token)) return Json::array();
  return Json::array({{{"kind", "set"}, {"name", "RAY_AUTH_TOKEN_PATH"}, {"value", token}}});
}

// Passes the variable edits to the container in the numbered variables that enter.py reads.
Status pass_variables(const Call& call, const Json& edits, const RunOptions& options) {
  Strings own;  // Variables set by run_options. As in Ray, they override env_vars.
  for (const auto& entry : options.values({"-e", "--env"})) {
    if (const auto equals = entry.find('='); equals != std::string::npos) {
      own.push_back(entry.substr(0, equals));
    }
  }
  int count = 0;
  for (const auto& edit : edits) {
    const std::string kind = edit["kind"];
    const std::string name = edit["name"];
    if (kind == "set" && contains(own, name)) continue;
    const auto number = std::to_string(count++);
    RAYENV_TRY(call.set_env("RAYENV_E_K" + number, kind + " " + name));
    RAYENV_TRY(call.set_env("RAYENV_E_V" + number, edit["value"].get<std::string>()).context(name));
  }
  return {};
}

}  // namespace

class Container {
 public:
  // The priority runs this plugin before any plugin that builds something for the worker's Python.
  static constexpr Info kInfo{.name = "container",
                              .version = "1.0.0",
                              .priority = 3,
                              .fields = "image,image_uri,container",
                              .field_schemas = kFieldSchemas,
                              .options_schema = kOptionsSchema};

  Status init(Call& call) {
    RAYENV_ASSIGN(node_id, call.fact(RAYENV_FACT_NODE_ID));
    podman_ = {call.options()["podman"].strings().value_or({"podman"}), node_id};
    return {};
  }

  Status validate(Call& call) const {
    RAYENV_ASSIGN(spec, read_spec(call));
    return options_of(call, spec).status();
  }

  Status create(Call& call) {
    RAYENV_ASSIGN(spec, read_spec(call));
    if (spec.image.empty()) return {};
    RAYENV_ASSIGN(options, options_of(call, spec));
    RAYENV_ASSIGN(id, images_.get(call, podman_, spec.image, options));
    RAYENV_TRY(call.set_fact(kImageFact, id));
    // Mounts and variables can change what the image's Python sees, so they are part of the
    // platform. They are hashed because they may hold secrets.
    auto extras = to_json_text(options.for_setup());
    // Mounted files may change before the next cluster starts, so include Ray's session folder.
    if (!options.values({"-v", "--volume", "--mount", "--volumes-from"}).empty()) {
      extras += call.fact(RAYENV_FACT_NODE_SESSION_DIR).value_or("");
    }
    const auto platform =
        id +
        (spec.run_options.empty() ? "" : "+" + std::to_string(std::hash<std::string>()(extras)));
    RAYENV_ASSIGN(found, probe_image(call, podman_, {id, options, ""}, spec.image, platform));
    RAYENV_TRY(call.set_fact(RAYENV_FACT_PLATFORM, platform));
    RAYENV_TRY(call.set_fact(kPythonFact, found.python));
    RAYENV_TRY(call.set_interpreter({found.python}, RAYENV_EDIT_FALLBACK));
    return spec.worker_path.empty() ? call.set_entrypoint(found.worker_script, RAYENV_EDIT_FALLBACK)
                                    : call.set_entrypoint(spec.worker_path);
  }

  Status enclose(Call& call) {
    const auto image = call.fact(kImageFact);
    const bool is_worker = !call.worker_id().empty();
    // As in Ray, Java and C++ workers run on the node.
    if (!image.ok() || (is_worker && call.language() != "python")) return {};
    RAYENV_ASSIGN(spec, read_spec(call));
    RAYENV_ASSIGN(options, options_of(call, spec));
    RAYENV_ASSIGN(python, call.fact(kPythonFact));
    Run run{*image, options, python};
    if (is_worker) {
      run.name = podman_.name_for(call.worker_id());
      run.cgroup = call.fact(RAYENV_FACT_CGROUP).value_or("");
      RAYENV_TRY(check_memory_options(call, spec, options));
      RAYENV_ASSIGN(present, image_for_worker(call, spec, options, *image));
      run.image_id = present;
      const auto names = options.values({"--name"});
      if (!names.empty()) RAYENV_TRY(call.set_fact(kRenamedFact, run.name));
      RAYENV_TRY(call.set_fact(kNameFact, names.empty() ? run.name : names.back()));
    }
    const auto launch = call.launch();
    for (const auto& mount : launch["mounts"]) {
      const auto path =
          (fs::path(mount["path"].get<std::string>()) / "").lexically_normal().parent_path();
      auto& read_only = run.mounts.try_emplace(path, true).first->second;
      read_only = read_only && mount["read_only"].get<bool>();
    }
    // A command that sets up the env has no language, and does not join the cluster.
    auto edits = call.language().empty() ? Json::array() : add_credentials(run);
    edits.insert(edits.end(), launch["variables"].begin(), launch["variables"].end());
    RAYENV_TRY(pass_variables(call, edits, options));
    if (call.language().empty())
      RAYENV_TRY(call.set_env("RAYENV_E_OWNER", std::to_string(::getpid())));
    RAYENV_ASSIGN(command, podman_.run_command(call, run));
    append(command, {"-I", "-S", "-c", kEnter, launch["cwd"]});
    return call.wrap(command);
  }

  Status delete_for_worker(Call& call) const {
    // A name from run_options may belong to another container, so it is never used to delete.
    if (const auto own = call.fact(kRenamedFact); own.ok())
      return podman_.remove_renamed(call, *own);
    const auto name = call.fact(kNameFact);
    return name.ok() ? podman_.remove_named(call, *name) : Status();
  }

  Status delete_env(Call& call) const {
    return call.fact(kImageFact).ok() ? podman_.remove_unnamed(call) : Status();
  }

  Status diagnose(Call& call) const {
    call.add_finding(podman_.examine(call));
    return {};
  }

 private:
  // Returns the id of the env's image. If the image has been removed from the node, gets it again
  // by name, as Ray does.
  Result<std::string> image_for_worker(const Call& call, const Spec& spec,
                                       const RunOptions& options, const std::string& env_image_id) {
    if (podman_.exists(call, env_image_id).ok()) return env_image_id;
    RAYENV_ASSIGN(id, images_.get(call, podman_, spec.image, options));
    // Only the field `image` can be combined with installs, which were built for the old image.
    if (id == env_image_id || !call.spec("image").present()) return id;
    return error("the env's image has been removed from the node, and " + spec.image +
                 " now names a different image")
        .hint("submit the job again, so that its env is set up in the new image");
  }

  Podman podman_;
  Images images_;
};

}  // namespace rayenv::container

RAYENV_PLUGIN(rayenv::container::Container)
