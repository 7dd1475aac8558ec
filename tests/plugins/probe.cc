// A plugin that writes each call to the file $PROBE_JOURNAL, and does what its spec says:
//   "fail", "throw": HOOK         fail or throw in the hook
//   "throw_past_sdk": true        throw in create, where the SDK does not catch it
//   "crash", "exit": HOOK         end the process in the hook
//   "wait": [HOOK, FILE]          wait in the hook until the file exists, or until cancelled
//   "stick": [HOOK, FILE]         wait in the hook until the file exists, even if cancelled
//   "env", "worker_env": {...}    set variables for the env, or for each worker
//   "interpreter", "wrap": [...]  set the interpreter; wrap each worker
//   "run": [...], "mount": PATH   run a command in the env and save its output as the fact
//                                 "output"; mount a path
//   "store": KEY                  build a store entry of 1 KiB
//   "rewrite": ENV                give the later plugins this runtime_env
//   "notify": TEXT                send the text to the driver
//   "follow": FLAGS               follow each worker, and retire it when it is idle with a "retire"
//                                 in its grant
#include <csignal>
#include <rayenv/sdk.hpp>
#include <thread>

namespace rayenv {
namespace {

using namespace std::chrono_literals;

class Probe {
 public:
  static inline Info kInfo{.name = "",
                           .version = "2.5",
                           .options = "every_worker,fail",
                           .options_schema = R"({"properties": {
    "api_key": {}, "level": {"type": "integer", "maximum": 10, "default": 3, "description": "how loud"}
  }})"};

  Status init(Call& call) {
    if (call.options()["fail"].json() == "crash") std::raise(SIGSEGV);
    if (call.options()["fail"].present()) return error("told to fail in init");
    return call.options()["every_worker"].present() ? call.serve_every_worker() : Status();
  }
  Status validate(Call& call) const { return enter(call, "validate"); }
  Status delete_env(Call& call) const { return enter(call, "delete_env", call.env_id()); }
  Status evict(Call& call) const { return enter(call, "evict", call.entry_key()); }
  Status attach_worker(Call& call) const { return enter(call, "attach_worker", call.pid()); }
  Status update_for_worker(Call& call) const {
    Json detail = call.grant();
    if (call.idle()) detail["idle"] = true;
    if (call.put_pending_bytes() > 0) detail["pending"] = call.put_pending_bytes();
    if (call.put_total_bytes() > 0) detail["total"] = call.put_total_bytes();
    RAYENV_TRY(enter(call, "update_for_worker", detail));
    return call.idle() && detail.contains("retire") ? call.retire() : Status();
  }
  Status inspect_worker(Call& call) const {
    if (!call.spec()["follow"].present()) return {};
    RAYENV_TRY(enter(call, "inspect_worker"));
    RAYENV_TRY(call.set_fact(".hidden", "x"));
    return call.set_fact("looks", call.fact("looks").value_or("") + "|");
  }
  Status delete_for_worker(Call& call) const {
    return enter(call, "delete_for_worker", call.fact(own_fact()).value_or(""));
  }

  Status create(Call& call) const {
    RAYENV_TRY(enter(call, "create", call.env_id()));
    const auto spec = call.spec();
    RAYENV_TRY(set_variables(call, spec["env"]));
    if (const auto text = spec["notify"].string(); text.ok()) call.notify(*text);
    if (const auto args = spec["interpreter"].strings(); args.ok())
      RAYENV_TRY(call.set_interpreter(*args));
    if (const auto path = spec["mount"].string(); path.ok()) RAYENV_TRY(call.mount(*path));
    if (const auto args = spec["run"].strings(); args.ok()) {
      RAYENV_ASSIGN(output, call.output({.args = *args, .job_env = true, .in_env = true}));
      RAYENV_TRY(call.set_fact("output", output));
    }
    if (spec["rewrite"].present()) {
      RAYENV_TRY(call.set_fact(RAYENV_FACT_NEW_RUNTIME_ENV, to_json_text(spec["rewrite"].json())));
    }
    const auto key = spec["store"].string();
    if (!key.ok()) return {};
    RAYENV_ASSIGN(folder, call.store(*key, [&](const fs::path& empty) {
      RAYENV_TRY(write_file(empty / "data", std::string(1024, 'x')));
      return enter(call, "build", empty.string());
    }));
    return call.set_fact("folder", folder.string());
  }

  Status create_for_worker(Call& call) const {
    RAYENV_TRY(call.set_fact(own_fact(), "made for " + call.worker_id()));
    RAYENV_TRY(enter(call, "create_for_worker", call.worker_type()));
    RAYENV_TRY(call.follow(static_cast<uint32_t>(call.spec()["follow"].integer(0, 3).value_or(0))));
    return set_variables(call, call.spec()["worker_env"]);
  }

  Status wrap_worker(Call& call) const {
    RAYENV_TRY(enter(call, "wrap_worker", call.launch()));
    const auto args = call.spec()["wrap"].strings();
    return args.ok() ? call.wrap(*args) : Status();
  }

 private:
  static std::string own_fact() { return std::string(kInfo.name) + ".fact"; }

  static Status set_variables(const Call& call, const Value& variables) {
    for (const auto& name : variables.keys().value_or({})) {
      RAYENV_TRY(call.set_env(name, variables[name].string().value_or("")));
    }
    return {};
  }

  static Status enter(const Call& call, const std::string& hook, const Json& detail = {}) {
    const char* path = std::getenv("PROBE_JOURNAL");
    const UniqueFd journal(::open(path != nullptr ? path : "/dev/null",
                                  O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    write_all(journal.get(), to_json_text({{"plugin", kInfo.name},
                                           {"hook", hook},
                                           {"worker", call.worker_id()},
                                           {"job", call.job_id()},
                                           {"pid", ::getpid()},
                                           {"detail", detail}}) +
                                 "\n");
    const auto spec = call.spec();
    for (const std::string manner : {"wait", "stick"}) {
      const auto gate = spec[manner].strings().value_or({"", ""});
      while (gate[0] == hook && !fs::exists(gate[1])) {
        if (manner == "wait") RAYENV_TRY(call.wait());
        std::this_thread::sleep_for(5ms);
      }
    }
    if (spec["crash"].json() == hook) std::raise(SIGSEGV);
    if (spec["exit"].json() == hook) std::_Exit(3);
    if (spec["throw"].json() == hook) throw std::runtime_error("told to throw in " + hook);
    return spec["fail"].json() == hook ? error("told to fail in " + hook) : Status();
  }
};

}  // namespace
}  // namespace rayenv

extern "C" void probe_fill(rayenv_plugin* table, const char* name) {
  static const auto kSchemas =
      R"({")" + std::string(name) +
      R"(": {"properties": {"count": {"type": "integer"}, "slow": {"pattern": "^(a+-?)+$"}}}})";
  rayenv::Probe::kInfo.name = name;
  rayenv::Probe::kInfo.field_schemas = kSchemas.c_str();
  *table = rayenv::detail::make_table<rayenv::Probe>();
  static const auto kCreate = table->create;
  table->create = [](void* self, const rayenv_call* call) {
    if (std::string_view(call->spec.data, call->spec.size).find("throw_past_sdk") !=
        std::string_view::npos) {
      throw std::runtime_error("told to throw past the SDK");
    }
    return kCreate(self, call);
  };
}
