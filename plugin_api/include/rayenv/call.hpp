// Call gives a hook its inputs and the host's services. plugin.h documents each input and service.
#pragma once

#include <rayenv/plugin.h>

#include <chrono>
#include <map>
#include <rayenv/files.hpp>
#include <rayenv/value.hpp>

namespace rayenv {

struct Command {
  Strings args;
  Strings env = {};  // NAME=VALUE sets, NAME unsets.
  fs::path cwd = {};
  bool job_env = false;  // Also gets the variables that plugins have set so far.
  bool in_env = false;   // Runs where the env's workers will. See RAYENV_RUN_IN_ENV.
  bool later = false;    // Runs later, in the background. See RAYENV_RUN_LATER.
};

struct Entry {
  std::string key;
  std::string label = {};
  uint32_t flags = 0;  // RAYENV_ENTRY_* flags.
};

class Call {
 public:
  Call(const rayenv_call& call, std::string first_field)
      : call_(call),
        host_(*call.host),
        first_field_(std::move(first_field)),
        spec_(parse(call.spec)),
        options_(parse(call.options)) {}

  // The hook's inputs. A returned Value is valid as long as this Call.
  Value spec() const { return spec(first_field_); }
  Value spec(const std::string& field) const { return Value(spec_, "")[field]; }
  Value options() const { return {options_, "options"}; }
  Json runtime_env() const { return parse(call_.runtime_env); }
  std::string env_id() const { return copy(call_.env_id); }
  std::string job_id() const { return copy(call_.job_id); }
  std::string worker_id() const { return copy(call_.worker_id); }
  std::string worker_type() const { return copy(call_.worker_type); }
  std::string language() const { return copy(call_.language); }
  pid_t pid() const { return static_cast<pid_t>(call_.pid); }
  std::map<std::string, double> grant() const { return parse(call_.grant); }
  bool idle() const { return call_.idle != 0; }
  uint64_t put_pending_bytes() const { return call_.put_pending_bytes; }
  uint64_t put_total_bytes() const { return call_.put_total_bytes; }
  std::string entry_key() const { return copy(call_.entry_key); }
  fs::path entry_path() const { return copy(call_.entry_path); }

  void log(std::string_view message, uint32_t level = RAYENV_LOG_INFO) const {
    host_.log(&call_, level, view(message));
  }
  // For the diagnose hook: logs a value as something that works, or an error as a warning.
  void add_finding(const Result<std::string>& finding) const {
    finding.ok() ? log(*finding) : log(finding.status().message(), RAYENV_LOG_WARNING);
  }
  void notify(std::string_view message) const { host_.notify(&call_, view(message)); }
  // Sleeps, and fails as soon as the call is cancelled.
  Status wait(std::chrono::milliseconds time = {}) const {
    return check(host_.wait(&call_, static_cast<uint32_t>(time.count())));
  }
  Status serve_every_worker() const { return check(host_.serve_every_worker(&call_)); }
  // `flags` are RAYENV_FOLLOW_* flags.
  Status follow(uint32_t flags) const { return check(host_.follow(&call_, flags)); }
  Status retire() const { return check(host_.retire(&call_)); }

  // Edits to the launch. `flags` are RAYENV_EDIT_* flags.
  Status set_env(std::string_view name, std::string_view value, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_SET_ENV, flags, name, value);
  }
  Status unset_env(std::string_view name, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_UNSET_ENV, flags, name, "");
  }
  Status prepend_path(std::string_view name, const fs::path& entry, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_PREPEND_PATH, flags, name, entry.native());
  }
  Status set_cwd(const fs::path& folder, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_CWD, flags, "", folder.native());
  }
  Status set_interpreter(const Strings& args, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_INTERPRETER, flags, "", "", args);
  }
  Status set_entrypoint(const fs::path& script, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_ENTRYPOINT, flags, "", script.native());
  }
  Status mount(const fs::path& path, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_MOUNT, flags, "", path.native());
  }
  Status wrap(const Strings& args, uint32_t flags = 0) const {
    return edit(RAYENV_EDIT_WRAP, flags, "", "", args);
  }
  Status add_class_path(const fs::path& folder) const {
    return edit(RAYENV_EDIT_CLASS_PATH, 0, "", folder.native());
  }
  // Returns the edits made so far. See get_launch in plugin.h.
  Json launch() const {
    Text out;
    host_.get_launch(&call_, &out.sink);
    return parse(view(out.text));
  }

  Status set_fact(std::string_view name, std::string_view value) const {
    return check(host_.set_fact(&call_, view(name), view(value)));
  }
  Result<std::string> fact(std::string_view name) const {
    Text out;
    RAYENV_TRY(check(host_.get_fact(&call_, view(name), &out.sink)));
    return out.text;
  }

  // Runs a command, with its output in the log.
  Status run(const Command& command) const { return run(command, nullptr); }
  // Runs a command and returns its stdout.
  Result<std::string> output(const Command& command) const {
    Text out;
    RAYENV_TRY(run(command, &out.sink));
    return out.text;
  }
  // Returns the variables that a command with `job_env` gets.
  Result<std::map<std::string, std::string>> job_env() const {
    RAYENV_ASSIGN(table, extension<rayenv_ext_run>(RAYENV_EXT_RUN));
    Text out;
    table->get_job_env(&call_, &out.sink);
    return parse(view(out.text)).get<std::map<std::string, std::string>>();
  }

  // Returns the store's folder for `key`. If the entry is new, first calls `Status build(const
  // fs::path&)` to fill the folder.
  template <class Build>
  Result<fs::path> store(std::string_view key, const Build& build) const {
    return store_entry({std::string(key)}, build);
  }
  template <class Build>
  Result<fs::path> store_entry(const Entry& entry, const Build& build) const {
    RAYENV_ASSIGN(table, extension<rayenv_ext_store>(RAYENV_EXT_STORE));
    Text out;
    uint32_t ready = 0;
    const rayenv_entry raw{sizeof(rayenv_entry), view(entry.key), view(entry.label), entry.flags};
    RAYENV_TRY(check(table->open_entry(&call_, &raw, &out.sink, &ready)));
    fs::path folder = out.text;
    if (ready == 0) {
      RAYENV_TRY(build(folder));
      RAYENV_TRY(check(table->publish(&call_, raw.key)));
    }
    return folder;
  }
  // Returns the shelf: the cache folder that this plugin's builds share.
  Result<fs::path> shelf() const {
    RAYENV_ASSIGN(table, extension<rayenv_ext_store>(RAYENV_EXT_STORE));
    Text out;
    RAYENV_TRY(check(table->shelf(&call_, &out.sink)));
    return fs::path(out.text);
  }
  // Unpacks the archive at `uri`, and returns its folder. `flags` are RAYENV_FETCH_* flags.
  Result<fs::path> unpack(std::string_view uri, uint32_t flags = 0) const {
    RAYENV_ASSIGN(table, extension<rayenv_ext_fetch>(RAYENV_EXT_FETCH));
    Text out;
    RAYENV_TRY(check(table->unpack(&call_, view(uri), flags, &out.sink)));
    return fs::path(out.text);
  }

 private:
  // Collects what the host writes to a sink.
  struct Text {
    std::string text;
    rayenv_sink sink{&text, [](void* context, rayenv_str part) {
                       *static_cast<std::string*>(context) += copy(part);
                     }};
  };

  static rayenv_str view(std::string_view text) { return {text.data(), text.size()}; }
  static std::vector<rayenv_str> views(const Strings& texts) {
    std::vector<rayenv_str> list;
    for (const auto& text : texts) list.push_back(view(text));
    return list;
  }
  static std::string copy(rayenv_str text) { return {text.data, text.data + text.size}; }
  static Json parse(rayenv_str text) {
    return text.size == 0 ? Json::object() : Json::parse(text.data, text.data + text.size);
  }

  Status check(rayenv_code code) const {
    if (code == RAYENV_OK) return {};
    Text out;
    host_.get_error(&call_, &out.sink);
    return {code, out.text};
  }
  template <class Table>
  Result<const Table*> extension(const std::string& name) const {
    const auto* table = static_cast<const Table*>(host_.extension(&call_, view(name)));
    if (table == nullptr) return error("this host lacks " + name).hint("upgrade rayenv");
    return table;
  }
  Status edit(uint32_t kind, uint32_t flags, std::string_view name, std::string_view value,
              const Strings& args = {}) const {
    const auto list = views(args);
    const rayenv_edit change{sizeof(rayenv_edit), kind,        flags,      view(name),
                             view(value),         list.data(), list.size()};
    return check(host_.edit(&call_, &change));
  }
  Status run(const Command& command, const rayenv_sink* out) const {
    RAYENV_ASSIGN(table, extension<rayenv_ext_run>(RAYENV_EXT_RUN));
    const auto args = views(command.args);
    const auto env = views(command.env);
    const rayenv_command raw{sizeof(rayenv_command),
                             args.data(),
                             args.size(),
                             env.data(),
                             env.size(),
                             view(command.cwd.native()),
                             (command.job_env ? RAYENV_RUN_JOB_ENV : 0) |
                                 (command.in_env ? RAYENV_RUN_IN_ENV : 0) |
                                 (command.later ? RAYENV_RUN_LATER : 0)};
    return check(table->run(&call_, &raw, out));
  }

  const rayenv_call& call_;
  const rayenv_host& host_;
  std::string first_field_;
  Json spec_;
  Json options_;
};

}  // namespace rayenv
