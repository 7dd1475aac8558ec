#include "agent/plugins/call.h"

#include <rayenv/value.hpp>

#include "agent/base/ids.h"
#include "agent/loader/abi_text.h"
#include "agent/plugins/enclosure.h"
#include "agent/plugins/plugin.h"
#include "agent/ray/submitted_jobs.h"
#include "agent/store/dotenv.h"
#include "agent/store/fetch.h"

namespace rayenv::agent {

struct HostCall::Table {
  static HostCall& self(const rayenv_call* call) {
    return *static_cast<HostCall*>(call->host_data);
  }

  // Runs `Status body(HostCall&)`, and turns its error or exception into a recorded code.
  template <class Body>
  static rayenv_code serve(const rayenv_call* call, const Body& body) noexcept {
    Status status;
    try {
      status = body(self(call));
    } catch (const std::exception& problem) {
      status = error(problem.what());
    }
    if (!status.ok()) self(call).error_ = status.message();
    return status.code();
  }

  static void set_error(const rayenv_call* call, rayenv_str text) noexcept {
    self(call).error_ = copy(text);
  }
  static void get_error(const rayenv_call* call, const rayenv_sink* out) noexcept {
    give(out, self(call).error_);
  }
  static void log(const rayenv_call* call, uint32_t level, rayenv_str text) noexcept {
    self(call).log(std::min(static_cast<Level>(level), Level::kError), copy(text));
  }
  static void notify(const rayenv_call* call, rayenv_str text) noexcept {
    self(call).notify(copy(text));
  }
  static rayenv_code wait(const rayenv_call* call, uint32_t milliseconds) noexcept {
    return serve(call, [&](HostCall& host) {
      return sleep_for(std::chrono::milliseconds(milliseconds), host.inputs_.stop)
                 ? Status()
                 : Status(RAYENV_CANCELLED, "cancelled");
    });
  }
  static rayenv_code edit(const rayenv_call* call, const rayenv_edit* edit) noexcept {
    return serve(call, [&](HostCall& host) { return host.edit(*edit); });
  }
  static void get_launch(const rayenv_call* call, const rayenv_sink* out) noexcept {
    const auto& host = self(call);
    const auto& base = host.inputs_.base_env;
    auto edits = host.scope_.edits;
    if (host.hook_ == Hook::kEnclose) {
      for (const auto& mount : host.services_.node_mounts) (void)edits.add(mount);
    }
    give(out, edits.describe(base ? *base : node_environ()));
  }
  static rayenv_code set_fact(const rayenv_call* call, rayenv_str name, rayenv_str value) noexcept {
    return serve(call, [&](HostCall& host) { return host.set_fact(copy(name), copy(value)); });
  }
  static rayenv_code get_fact(const rayenv_call* call, rayenv_str name,
                              const rayenv_sink* out) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      RAYENV_ASSIGN(value, host.get_fact(copy(name)));
      give(out, value);
      return {};
    });
  }
  static rayenv_code serve_every_worker(const rayenv_call* call) noexcept {
    return serve(call, [](HostCall& host) {
      host.scope_.every_worker = true;
      return host.only_in({Hook::kInit}, "serve_every_worker");
    });
  }
  static rayenv_code follow(const rayenv_call* call, uint32_t flags) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      RAYENV_TRY(host.only_in({Hook::kCreateForWorker}, "follow"));
      host.scope_.follows[host.plugin_] |= flags;
      return {};
    });
  }
  static rayenv_code retire(const rayenv_call* call) noexcept {
    return serve(call, [](HostCall& host) -> Status {
      RAYENV_TRY(host.only_in({Hook::kUpdateForWorker}, "retire"));
      if ((host.scope_.follows[host.plugin_] & RAYENV_FOLLOW_TASKS) == 0) {
        return error("retire needs RAYENV_FOLLOW_TASKS").hint("call follow in create_for_worker");
      }
      host.scope_.retire = true;
      return {};
    });
  }

  static rayenv_code run(const rayenv_call* call, const rayenv_command* command,
                         const rayenv_sink* out) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      std::string captured;
      RAYENV_TRY(host.run(*command, out != nullptr ? &captured : nullptr));
      if (out != nullptr) give(out, captured);
      return {};
    });
  }
  static void get_job_env(const rayenv_call* call, const rayenv_sink* out) noexcept {
    give(out, to_json_text(self(call).scope_.edits.setup_env(node_environ())));
  }
  static rayenv_code open(const rayenv_call* call, rayenv_str key, const rayenv_sink* path,
                          uint32_t* ready) noexcept {
    const rayenv_entry entry{sizeof(entry), key, {}, 0};
    return open_entry(call, &entry, path, ready);
  }
  static rayenv_code open_entry(const rayenv_call* call, const rayenv_entry* entry,
                                const rayenv_sink* path, uint32_t* ready) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      RAYENV_ASSIGN(lease, host.open_entry(*entry));
      give(path, lease->path().native());
      *ready = lease->ready() ? 1 : 0;
      return {};
    });
  }
  static rayenv_code shelf(const rayenv_call* call, const rayenv_sink* path) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      RAYENV_ASSIGN(folder, host.open_shelf());
      give(path, folder.native());
      return {};
    });
  }
  static rayenv_code publish(const rayenv_call* call, rayenv_str key) noexcept {
    return serve(call, [&](HostCall& host) { return host.publish_entry(copy(key)); });
  }
  static rayenv_code unpack(const rayenv_call* call, rayenv_str uri, uint32_t flags,
                            const rayenv_sink* path) noexcept {
    return serve(call, [&](HostCall& host) -> Status {
      RAYENV_ASSIGN(folder, host.unpack(copy(uri), flags));
      give(path, folder.native());
      return {};
    });
  }

  static const void* extension(const rayenv_call* /*call*/, rayenv_str name) noexcept {
    static constexpr rayenv_ext_run kRun{sizeof(kRun), run, get_job_env};
    static constexpr rayenv_ext_store kStore{sizeof(kStore), open, publish, open_entry, shelf};
    static constexpr rayenv_ext_fetch kFetch{sizeof(kFetch), unpack};
    const auto wanted = copy(name);
    if (wanted == RAYENV_EXT_RUN) return &kRun;
    if (wanted == RAYENV_EXT_STORE) return &kStore;
    if (wanted == RAYENV_EXT_FETCH) return &kFetch;
    return nullptr;
  }

  static constexpr rayenv_host kHost{sizeof(rayenv_host),
                                     set_error,
                                     get_error,
                                     log,
                                     notify,
                                     wait,
                                     edit,
                                     get_launch,
                                     set_fact,
                                     get_fact,
                                     serve_every_worker,
                                     extension,
                                     follow,
                                     retire};
};

HostCall::HostCall(const Services& services, const Plugin& plugin, Hook hook,
                   const CallInputs& inputs, Scope& scope)
    : services_(services),
      plugin_(plugin.name()),
      has_evict_hook_(plugin.has(Hook::kEvict)),
      hook_(hook),
      inputs_(inputs),
      scope_(scope),
      abi_{.struct_size = sizeof(rayenv_call),
           .host = &Table::kHost,
           .host_data = this,
           .options = view(plugin.config().options),
           .spec = view(inputs.spec),
           .runtime_env = view(inputs.runtime_env),
           .env_id = view(inputs.env_id),
           .job_id = view(inputs.job_id),
           .worker_id = view(inputs.worker_id),
           .worker_type = view(inputs.worker_type),
           .language = view(inputs.language),
           .pid = inputs.pid,
           .grant = view(inputs.grant),
           .entry_key = view(inputs.entry_key),
           .entry_path = view(inputs.entry_path),
           .idle = inputs.activity.idle ? 1U : 0U,
           .put_pending_bytes = inputs.activity.put_pending_bytes,
           .put_total_bytes = inputs.activity.put_total_bytes} {}

Status HostCall::finish(rayenv_code code) const {
  if (code == RAYENV_OK) return {};
  const auto cause = error_.empty() ? "failed and gave no reason" : scope_.redact(error_);
  // An error about a field starts with the field's name, which is often the plugin's name too.
  const bool named = cause.starts_with(plugin_) && cause.size() > plugin_.size() &&
                     std::string_view(" .[:").find(cause[plugin_.size()]) != std::string::npos;
  return {code == RAYENV_CANCELLED ? code : RAYENV_FAILED, named ? cause : plugin_ + ": " + cause};
}

void HostCall::log(Level level, std::string_view message) const {
  inputs_.log->write(level, plugin_ + ": " + scope_.redact(message));
}

void HostCall::notify(const std::string& message) const {
  log(Level::kWarning, message);
  if (inputs_.notify) inputs_.notify(plugin_ + ": " + scope_.redact(message));
}

Status HostCall::only_in(std::initializer_list<Hook> hooks, const std::string& service) const {
  if (std::ranges::find(hooks, hook_) != hooks.end()) return {};
  return error(service + " is not available in this hook").hint("see <rayenv/plugin.h>");
}

Status HostCall::edit(const rayenv_edit& edit) {
  if (!RAYENV_HAS_MEMBER(edit, arg_count)) {
    return error("rayenv_edit.struct_size is not set");
  }
  Edit change{plugin_,         edit.kind,        edit.flags,
              copy(edit.name), copy(edit.value), copy(edit.args, edit.arg_count)};
  if (hook_ == Hook::kEnclose &&
      (edit.kind == RAYENV_EDIT_WRAP || edit.kind == RAYENV_EDIT_SET_ENV)) {
    return scope_.edits.add_to_enclosure(std::move(change));
  }
  if (hook_ != Hook::kWrapWorker || edit.kind != RAYENV_EDIT_WRAP) {
    RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "this edit"));
  }
  if (edit.kind == RAYENV_EDIT_SET_ENV && (edit.flags & RAYENV_EDIT_SETUP_ONLY) == 0) {
    scope_.redact.add(change.name, change.value);
  }
  // Redirects the .env search only in an entry that the edit names, since workers run in that
  // entry. Any other entry may belong to another cluster.
  for (const auto& lease : scope_.leases) {
    if (!change.value.starts_with(lease->path().native())) continue;
    redirect_dotenv_search(lease->path().parent_path(), services_.projects.resources_dir);
  }
  return scope_.edits.add(std::move(change));
}

Status HostCall::set_fact(const std::string& name, const std::string& value) {
  if (name.starts_with("node.")) return error("facts named node.* are the host's");
  const auto& owner = scope_.fact_owners.try_emplace(to_utf8(name), plugin_).first->second;
  if (owner != plugin_) {
    return error("the plugins " + owner + " and " + plugin_ + " both set the fact '" + name + "'");
  }
  scope_.facts[to_utf8(name)] = to_utf8(value);
  return {};
}

Result<std::string> HostCall::get_fact(const std::string& name) const {
  if (name == RAYENV_FACT_NODE_JOB_RUNTIME_ENV) {
    if (inputs_.starts_job) return inputs_.runtime_env;
    RAYENV_ASSIGN(job, await_job(services_.gcs, inputs_.job_id));
    return job.runtime_env;
  }
  if (name == RAYENV_FACT_NODE_CLUSTER_NUMBER) {
    if (services_.node_facts.contains(RAYENV_FACT_NODE_PREPARING)) return std::string("0");
    RAYENV_ASSIGN(number, services_.store.cluster_number(services_.cluster));
    return std::to_string(number);
  }
  const auto& facts = name.starts_with("node.") ? services_.node_facts : scope_.facts;
  if (const auto fact = facts.find(name); fact != facts.end()) return fact->second;
  return Status(RAYENV_NOT_FOUND, "nothing has published the fact '" + name + "'");
}

Status HostCall::run(const rayenv_command& command, std::string* captured) const {
  if (!RAYENV_HAS_MEMBER(command, flags)) {
    return error("rayenv_command.struct_size is not set");
  }
  ProcessSpec spec{copy(command.args, command.arg_count), node_environ(), copy(command.cwd)};
  Strings edited_names;
  if ((command.flags & RAYENV_RUN_JOB_ENV) != 0) {
    spec.env = scope_.edits.setup_env(spec.env);
    for (const auto& edit : scope_.edits.list()) {
      if (edit.kind <= RAYENV_EDIT_UNSET_ENV) edited_names.push_back(edit.name);
    }
  }
  for (const auto& entry : copy(command.env, command.env_count)) {
    const auto equals = entry.find('=');
    edited_names.push_back(entry.substr(0, equals));
    if (equals == std::string::npos) {
      spec.env.erase(entry);
    } else {
      spec.env[entry.substr(0, equals)] = entry.substr(equals + 1);
    }
  }
  if ((command.flags & RAYENV_RUN_IN_ENV) != 0) {
    RAYENV_ASSIGN(outer, enclosed(spec, edited_names));
    spec = std::move(outer);
  }
  if ((command.flags & RAYENV_RUN_LATER) != 0) {
    IdleWork::Job job{plugin_, spec, scope_.redact, {}};
    for (const auto& lease : scope_.leases) job.holds.push_back(lease->hold());
    services_.idle_work.add(std::move(job));
    return {};
  }
  // Under `rayenv doctor`, a message above the debug level would count as a finding.
  const auto level = hook_ == Hook::kDiagnose ? Level::kDebug : Level::kInfo;
  return run_process(
      spec, inputs_.stop, [&](std::string_view line) { log(level, line); }, captured);
}

Result<ProcessSpec> HostCall::enclosed(const ProcessSpec& command,
                                       const Strings& edited_names) const {
  if (scope_.enclosers.empty() || hook_ == Hook::kEnclose) return command;
  auto scope = scope_;
  scope.edits = {};
  auto mounts = scope_.edits.list();
  std::erase_if(mounts, [](const Edit& edit) { return edit.kind != RAYENV_EDIT_MOUNT; });
  for (const auto& [key, lease] : unpublished_) {
    mounts.push_back({plugin_, RAYENV_EDIT_MOUNT, 0, "", lease->path()});
  }
  // A hard link cannot cross mounts, so one mount covers both the shelf and the entries.
  if (shelf_.hold) {
    const std::string both = shelf_.path.parent_path();
    std::erase_if(mounts, [&](const Edit& mount) { return mount.value.starts_with(both + "/"); });
    mounts.push_back({plugin_, RAYENV_EDIT_MOUNT, 0, "", both});
  }
  for (const auto& mount : mounts) RAYENV_TRY(scope.edits.add(mount));
  for (const auto& name : edited_names) {
    const uint32_t kind = command.env.contains(name) ? RAYENV_EDIT_SET_ENV : RAYENV_EDIT_UNSET_ENV;
    RAYENV_TRY(scope.edits.add({plugin_, kind, 0, name, lookup(command.env, name)}));
  }
  if (!command.cwd.empty())
    RAYENV_TRY(scope.edits.add({plugin_, RAYENV_EDIT_CWD, 0, "", command.cwd}));
  RAYENV_ASSIGN(edits, enclose_command(std::move(scope), inputs_));
  if (!edits.enclosed()) return command;
  ProcessSpec outer{edits.wrapper(), edits.worker_env(node_environ()), {}};
  append(outer.argv, command.argv);
  return outer;
}

Store::Request HostCall::store_request(const std::string& key, const std::string& label) const {
  constexpr size_t kLongestLabel = 200;
  return {.owner = plugin_,
          .key = key,
          .label = to_utf8(scope_.redact(label).substr(0, kLongestLabel)),
          .on_damage = [this](const std::string& change) {
            log(Level::kWarning, "a stored copy is not reused, as " + change);
          }};
}

// Returns the name of the use for RAYENV_ENTRY_THIS_USE. A submitted job's entrypoint and workers
// count as one use. The job supervisor's env id names that use, since all job supervisors share one
// job id, the dashboard's.
static std::string name_of_use(const Services& services, const CallInputs& inputs) {
  if (inputs.starts_job) return inputs.env_id;
  if (!services.supervisor_env_of) return inputs.job_id;
  return services.supervisor_env_of(inputs.job_id).value_or(inputs.job_id);
}

Result<const Store::Lease*> HostCall::open_entry(const rayenv_entry& entry) {
  RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "the store"));
  if (!RAYENV_HAS_MEMBER(entry, flags)) return error("rayenv_entry.struct_size is not set");
  const auto key = copy(entry.key);
  unpublished_.erase(key);  // Otherwise a second open would wait for the first open's lease.
  auto request = store_request(key, copy(entry.label));
  request.has_evict_hook = has_evict_hook_;
  if ((entry.flags & RAYENV_ENTRY_THIS_CLUSTER) != 0) request.realm = services_.cluster;
  if ((entry.flags & RAYENV_ENTRY_THIS_USE) != 0) {
    request.version = "for " + name_of_use(services_, inputs_);
    request.reuse_only_if_held = true;
  }
  request.is_prepared = (entry.flags & RAYENV_ENTRY_PREPARED) != 0;
  request.may_build = (entry.flags & RAYENV_ENTRY_EXISTING) == 0;
  request.must_be_unchanged = (entry.flags & RAYENV_ENTRY_UNCHANGED) != 0;
  RAYENV_ASSIGN(lease, services_.store.open(request, inputs_.stop));
  if (!request.realm.empty() || request.reuse_only_if_held) scope_.outlasts_cluster = false;
  if (lease->ready()) return scope_.leases.emplace_back(std::move(lease)).get();
  return (unpublished_[key] = std::move(lease)).get();
}

Status HostCall::publish_entry(const std::string& key) {
  auto draft = unpublished_.extract(key);
  if (!draft) return error("cannot publish a store entry that this call is not building");
  RAYENV_TRY(draft.mapped()->publish());
  scope_.leases.push_back(std::move(draft.mapped()));
  return {};
}

Result<fs::path> HostCall::open_shelf() {
  RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "the store"));
  if (shelf_.hold) return shelf_.path;
  RAYENV_ASSIGN(shelf, services_.store.open_shelf(plugin_));
  shelf_ = shelf;
  return shelf_.path;
}

Result<fs::path> HostCall::unpack(const std::string& uri, uint32_t flags) {
  RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "fetching"));
  scope_.redact.add_urls(uri);
  auto path = fetch_to_scope(uri, flags);
  if (!path.ok()) return path.status().context("cannot use \"" + uri + "\"");
  return path;
}

Result<fs::path> HostCall::fetch_to_scope(const std::string& uri, uint32_t flags) {
  RAYENV_ASSIGN(source, locate(uri));
  const auto& facts = services_.node_facts;
  auto request = store_request("", uri);
  request.is_prepared = facts.contains(RAYENV_FACT_NODE_PREPARING);
  const FetchContext context{services_.store,
                             services_.gcs,
                             facts.at(RAYENV_FACT_NODE_PYTHON),
                             facts.contains(RAYENV_FACT_NODE_PREPARING),
                             request,
                             inputs_.stop,
                             [this](const std::string& message) { notify(message); }};
  if ((flags & RAYENV_FETCH_PROJECT) == 0) {
    RAYENV_ASSIGN(fetched, fetch(context, source, flags));
    scope_.leases.push_back(std::move(fetched.lease));
    return fetched.path;
  }
  RAYENV_ASSIGN(opened,
                open_project(services_.projects, context,
                             {source, flags, inputs_.job_id, without_setup_number(inputs_.env_id),
                              facts.at(RAYENV_FACT_NODE_ID)}));
  // `rayenv prepare` reports the download, and checks that the download fits in the store.
  if (context.is_preparing && opened.download) scope_.leases.push_back(opened.download);
  const auto& folder = scope_.projects.emplace_back(opened.project)->folder();
  return (flags & RAYENV_FETCH_KEEP_FILE) != 0 ? folder / file_name(source) : folder;
}

}  // namespace rayenv::agent
