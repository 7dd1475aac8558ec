#include "agent/runner/relay.h"

#include "agent/loader/abi_text.h"

namespace rayenv::agent {
namespace {

using Call = const rayenv_call*;
using Sink = const rayenv_sink*;

// ---- The runner's end ----

rayenv_code ask(Call call, const HostRequest& request, Sink out = nullptr,
                uint32_t* ready = nullptr) {
  const auto& socket = *static_cast<const UniqueFd*>(call->host_data);
  if (!send_message(socket, request).ok()) return RAYENV_CANCELLED;
  const auto reply = receive_message<HostReply>(socket, kLargestRunnerMessage);
  if (!reply.ok()) return RAYENV_CANCELLED;  // The agent has gone.
  if (reply->code == RAYENV_OK && out != nullptr) give(out, reply->text);
  if (reply->code == RAYENV_OK && ready != nullptr) *ready = reply->ready;
  return reply->code;
}

// The agent refuses such a request with the same error that an in-process plugin gets.
rayenv_code ask_without_struct_size(Call call, const char* function) {
  return ask(call, {.function = function, .has_struct_size = false});
}

rayenv_code relay_edit(Call call, const rayenv_edit* edit) {
  if (!RAYENV_HAS_MEMBER(*edit, arg_count)) return ask_without_struct_size(call, "edit");
  return ask(call, {.function = "edit",
                    .kind = edit->kind,
                    .name = copy(edit->name),
                    .value = copy(edit->value),
                    .args = copy(edit->args, edit->arg_count),
                    .flags = edit->flags});
}

rayenv_code relay_run(Call call, const rayenv_command* command, Sink out) {
  if (!RAYENV_HAS_MEMBER(*command, flags)) return ask_without_struct_size(call, "run");
  const HostRequest request{.function = "run",
                            .args = copy(command->args, command->arg_count),
                            .env = copy(command->env, command->env_count),
                            .cwd = copy(command->cwd),
                            .flags = command->flags,
                            .captures_output = out != nullptr};
  return ask(call, request, out);
}

rayenv_code relay_open(Call call, const rayenv_entry* entry, Sink path, uint32_t* ready) {
  if (!RAYENV_HAS_MEMBER(*entry, flags)) return ask_without_struct_size(call, "open_entry");
  const HostRequest request{.function = "open_entry",
                            .key = copy(entry->key),
                            .label = copy(entry->label),
                            .flags = entry->flags};
  return ask(call, request, path, ready);
}

const void* relay_extension(Call /*call*/, rayenv_str name) {
  static constexpr rayenv_ext_run kRun{
      sizeof(kRun), relay_run, [](Call call, Sink out) { ask(call, {"get_job_env"}, out); }};
  static constexpr rayenv_ext_store kStore{
      sizeof(kStore),
      [](Call call, rayenv_str key, Sink path, uint32_t* ready) {
        const rayenv_entry entry{sizeof(entry), key, {}, 0};
        return relay_open(call, &entry, path, ready);
      },
      [](Call call, rayenv_str key) {
        return ask(call, {.function = "publish", .key = copy(key)});
      },
      relay_open, [](Call call, Sink path) { return ask(call, {"shelf"}, path); }};
  static constexpr rayenv_ext_fetch kFetch{
      sizeof(kFetch), [](Call call, rayenv_str uri, uint32_t flags, Sink path) {
        return ask(call, {.function = "unpack", .uri = copy(uri), .flags = flags}, path);
      }};
  const auto wanted = copy(name);
  if (wanted == RAYENV_EXT_RUN) return &kRun;
  if (wanted == RAYENV_EXT_STORE) return &kStore;
  if (wanted == RAYENV_EXT_FETCH) return &kFetch;
  return nullptr;
}

constexpr rayenv_host kRelay{
    sizeof(rayenv_host),
    [](Call call, rayenv_str text) { ask(call, {.function = "set_error", .message = copy(text)}); },
    [](Call call, Sink out) { ask(call, {"get_error"}, out); },
    [](Call call, uint32_t level, rayenv_str text) {
      ask(call, {.function = "log", .level = level, .message = copy(text)});
    },
    [](Call call, rayenv_str text) { ask(call, {.function = "notify", .message = copy(text)}); },
    [](Call call, uint32_t time) { return ask(call, {.function = "wait", .milliseconds = time}); },
    relay_edit,
    [](Call call, Sink out) { ask(call, {"get_launch"}, out); },
    [](Call call, rayenv_str name, rayenv_str value) {
      return ask(call, {.function = "set_fact", .name = copy(name), .value = copy(value)});
    },
    [](Call call, rayenv_str name, Sink out) {
      return ask(call, {.function = "get_fact", .name = copy(name)}, out);
    },
    [](Call call) { return ask(call, {"serve_every_worker"}); },
    relay_extension,
    [](Call call, uint32_t flags) { return ask(call, {.function = "follow", .flags = flags}); },
    [](Call call) { return ask(call, {"retire"}); }};

// ---- The agent's end ----

std::vector<rayenv_str> views(const Strings& texts) {
  std::vector<rayenv_str> list(texts.size());
  std::ranges::transform(texts, list.begin(), view);
  return list;
}

template <class Table>
const Table& extension(Call call, const char* name) {
  return *static_cast<const Table*>(call->host->extension(call, view(name)));
}

// Calls the requested function of rayenv_host or of an extension. Returns nullopt if there is no
// function of that name.
std::optional<rayenv_code> dispatch(const HostRequest& request, Call call, Sink out,
                                    uint32_t* ready) {
  const auto& host = *call->host;
  const auto& store = extension<rayenv_ext_store>(call, RAYENV_EXT_STORE);
  const auto& commands = extension<rayenv_ext_run>(call, RAYENV_EXT_RUN);
  const auto& fetch = extension<rayenv_ext_fetch>(call, RAYENV_EXT_FETCH);
  const auto& function = request.function;
  const auto flags = static_cast<uint32_t>(request.flags);
  const auto size = [&](size_t bytes) { return request.has_struct_size ? bytes : 0; };
  const auto args = views(request.args);
  if (function == "wait") return host.wait(call, request.milliseconds);
  if (function == "set_fact") return host.set_fact(call, view(request.name), view(request.value));
  if (function == "get_fact") return host.get_fact(call, view(request.name), out);
  if (function == "serve_every_worker") return host.serve_every_worker(call);
  if (function == "follow") return host.follow(call, flags);
  if (function == "retire") return host.retire(call);
  if (function == "shelf") return store.shelf(call, out);
  if (function == "publish") return store.publish(call, view(request.key));
  if (function == "unpack") return fetch.unpack(call, view(request.uri), flags, out);
  if (function == "edit") {
    const rayenv_edit edit{size(sizeof(edit)),  request.kind, flags,      view(request.name),
                           view(request.value), args.data(),  args.size()};
    return host.edit(call, &edit);
  }
  if (function == "run") {
    const auto env = views(request.env);
    const rayenv_command command{
        size(sizeof(command)), args.data(),  args.size(), env.data(), env.size(),
        view(request.cwd),     request.flags};
    return commands.run(call, &command, request.captures_output ? out : nullptr);
  }
  if (function == "open_entry") {
    const rayenv_entry entry{size(sizeof(entry)), view(request.key), view(request.label),
                             request.flags};
    return store.open_entry(call, &entry, out, ready);
  }
  if (function == "set_error") {
    host.set_error(call, view(request.message));
  } else if (function == "get_error") {
    host.get_error(call, out);
  } else if (function == "log") {
    host.log(call, request.level, view(request.message));
  } else if (function == "notify") {
    host.notify(call, view(request.message));
  } else if (function == "get_launch") {
    host.get_launch(call, out);
  } else if (function == "get_job_env") {
    commands.get_job_env(call, out);
  } else {
    return std::nullopt;
  }
  return RAYENV_OK;
}

}  // namespace

void relay_host(rayenv_call& call, UniqueFd& socket) {
  call.host = &kRelay;
  call.host_data = &socket;
}

Result<HostReply> serve_relayed(const HostRequest& request, const rayenv_call* call) {
  HostReply reply;
  const rayenv_sink sink{&reply.text, [](void* context, rayenv_str part) {
                           *static_cast<std::string*>(context) += copy(part);
                         }};
  const auto code = dispatch(request, call, &sink, &reply.ready);
  if (!code) return error("it asked for a function that the host does not have");
  reply.code = *code;
  return reply;
}

}  // namespace rayenv::agent
