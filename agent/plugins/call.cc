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

HostCall::HostCall(const Services& services, const Plugin& plugin, Hook hook,
                   const CallInputs& inputs, Scope& scope)
    : services_(services),
      plugin_(plugin.name()),
      has_evict_hook_(plugin.has(Hook::kEvict)),
      hook_(hook),
      inputs_(inputs),
      scope_(scope),
      abi_{.struct_size = sizeof(rayenv_call),
           .host = nullptr,
           .host_data = nullptr,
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
           .put_total_bytes = inputs.activity.put_total_bytes} {
  relay_host(abi_, handler_);
}

Result<HostReply> HostCall::serve(const HostRequest& request) noexcept {
  const auto& function = request.function;
  HostReply reply;
  if (function == "set_error") {
    error_ = request.message;
  } else if (function == "get_error") {
    reply.text = error_;
  } else if (function == "log") {
    log(std::min(static_cast<Level>(request.level), Level::kError), request.message);
  } else if (function == "notify") {
    notify(request.message);
  } else if (function == "get_launch") {
    reply.text = describe_launch();
  } else if (function == "get_job_env") {
    reply.text = to_json_text(scope_.edits.setup_env(node_environ()));
  } else {
    std::optional<Status> status;
    try {
      status = dispatch(request, reply);
    } catch (const std::exception& problem) {
      status = error(problem.what());
    }
    if (!status) return error("the plugin asked for a function that the host does not have");
    if (!status->ok()) error_ = status->message();
    reply.code = status->code();
  }
  return reply;
}

std::optional<Status> HostCall::dispatch(const HostRequest& request, HostReply& reply) {
  const auto& function = request.function;
  const auto flags = static_cast<uint32_t>(request.flags);
  const auto reply_with = [&](const auto& result) {
    if (result.ok()) reply.text = *result;
    return result.status();
  };
  if (function == "edit") return edit(request);
  if (function == "set_fact") return set_fact(request.name, request.value);
  if (function == "get_fact") return reply_with(get_fact(request.name));
  if (function == "retire") return retire();
  if (function == "run") return run(request, reply);
  if (function == "open_entry") return open_entry(request, reply);
  if (function == "publish") return publish_entry(request.key);
  if (function == "shelf") return reply_with(open_shelf());
  if (function == "unpack") return reply_with(unpack(request.uri, flags));
  if (function == "wait") {
    const bool slept = sleep_for(std::chrono::milliseconds(request.milliseconds), inputs_.stop);
    return slept ? Status() : Status(RAYENV_CANCELLED, "cancelled");
  }
  if (function == "serve_every_worker") {
    scope_.every_worker = true;
    return only_in({Hook::kInit}, function);
  }
  if (function == "follow") {
    RAYENV_TRY(only_in({Hook::kCreateForWorker}, function));
    scope_.follows[plugin_] |= flags;
    return Status();
  }
  return std::nullopt;
}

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

std::string HostCall::describe_launch() const {
  auto edits = scope_.edits;
  if (hook_ == Hook::kEnclose) {
    for (const auto& mount : services_.node_mounts) (void)edits.add(mount);
  }
  return edits.describe(inputs_.base_env ? *inputs_.base_env : node_environ());
}

Status HostCall::edit(const HostRequest& request) {
  if (!request.has_struct_size) return error("rayenv_edit.struct_size is not set");
  const auto flags = static_cast<uint32_t>(request.flags);
  Edit edit{plugin_, request.kind, flags, request.name, request.value, request.args};
  if (hook_ == Hook::kEnclose &&
      (edit.kind == RAYENV_EDIT_WRAP || edit.kind == RAYENV_EDIT_SET_ENV)) {
    return scope_.edits.add_to_enclosure(std::move(edit));
  }
  if (hook_ != Hook::kWrapWorker || edit.kind != RAYENV_EDIT_WRAP) {
    RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "this edit"));
  }
  if (edit.kind == RAYENV_EDIT_SET_ENV && (edit.flags & RAYENV_EDIT_SETUP_ONLY) == 0) {
    scope_.redact.add(edit.name, edit.value);
  }
  // Redirects the .env search only in an entry that the edit names, since workers run in that
  // entry. Any other entry may belong to another cluster.
  for (const auto& lease : scope_.leases) {
    const auto& path = edit.args.empty() ? edit.value : edit.args.front();
    if (!path.starts_with(lease->path().native())) continue;
    redirect_dotenv_search(lease->path().parent_path(), services_.projects.resources_dir);
  }
  return scope_.edits.add(std::move(edit));
}

Status HostCall::retire() {
  RAYENV_TRY(only_in({Hook::kUpdateForWorker}, "retire"));
  if ((scope_.follows[plugin_] & RAYENV_FOLLOW_TASKS) == 0) {
    return error("retire needs RAYENV_FOLLOW_TASKS").hint("call follow in create_for_worker");
  }
  scope_.retire = true;
  return {};
}

Status HostCall::set_fact(const std::string& name, const std::string& value) {
  if (name.starts_with("node.")) return error("only the host may set facts named node.*");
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

Status HostCall::run(const HostRequest& command, HostReply& reply) const {
  if (!command.has_struct_size) return error("rayenv_command.struct_size is not set");
  ProcessSpec spec{command.args, node_environ(), command.cwd};
  Strings edited_names;
  if ((command.flags & RAYENV_RUN_JOB_ENV) != 0) {
    spec.env = scope_.edits.setup_env(spec.env);
    for (const auto& edit : scope_.edits.list()) {
      if (edit.kind <= RAYENV_EDIT_UNSET_ENV) edited_names.push_back(edit.name);
    }
  }
  for (const auto& entry : command.env) {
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
  const auto log_line = [&](std::string_view line) { log(level, line); };
  std::string captured;
  RAYENV_TRY(
      run_process(spec, inputs_.stop, log_line, command.captures_output ? &captured : nullptr));
  reply.text = std::move(captured);
  return {};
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

Status HostCall::open_entry(const HostRequest& entry, HostReply& reply) {
  RAYENV_TRY(only_in({Hook::kCreate, Hook::kCreateForWorker}, "the store"));
  if (!entry.has_struct_size) return error("rayenv_entry.struct_size is not set");
  unpublished_.erase(entry.key);  // Otherwise a second open would wait for the first open's lease.
  auto request = store_request(entry.key, entry.label);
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
  reply.text = lease->path();
  reply.ready = lease->ready() ? 1 : 0;
  if (lease->ready()) {
    scope_.leases.push_back(std::move(lease));
  } else {
    unpublished_[entry.key] = std::move(lease);
  }
  return {};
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
  const FetchContext context{
      services_.store, services_.gcs, facts.at(RAYENV_FACT_NODE_PYTHON),
      request,         inputs_.stop,  [this](const std::string& message) { notify(message); }};
  const auto path_in = [&](const fs::path& folder) {
    return (flags & RAYENV_FETCH_KEEP_FILE) != 0 ? folder / file_name(source) : folder;
  };
  if ((flags & RAYENV_FETCH_PROJECT) == 0) {
    RAYENV_ASSIGN(lease, fetch(context, source, flags));
    return path_in(scope_.leases.emplace_back(std::move(lease))->path());
  }
  RAYENV_ASSIGN(opened,
                open_project(services_.projects, context,
                             {source, flags, inputs_.job_id, without_setup_number(inputs_.env_id),
                              facts.at(RAYENV_FACT_NODE_ID)}));
  // `rayenv prepare` reports the download, and checks that the download fits in the store.
  if (request.is_prepared && opened.download) scope_.leases.push_back(opened.download);
  return path_in(scope_.projects.emplace_back(opened.project)->folder());
}

}  // namespace rayenv::agent
