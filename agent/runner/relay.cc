#include "agent/runner/relay.h"

#include "agent/loader/abi_text.h"

namespace rayenv::agent {
namespace {

using Call = const rayenv_call*;
using Sink = const rayenv_sink*;

rayenv_code ask(Call call, const HostRequest& request, Sink out = nullptr,
                uint32_t* ready = nullptr) {
  const auto reply = (*static_cast<HostRequestHandler*>(call->host_data))(request);
  if (!reply.ok()) return RAYENV_CANCELLED;  // The agent has gone.
  if (reply->code == RAYENV_OK && out != nullptr) give(out, reply->text);
  if (reply->code == RAYENV_OK && ready != nullptr) *ready = reply->ready;
  return reply->code;
}

// Turns an exception, as from copying a string with an impossible size, into the call's error.
template <auto kFunction, class... Args>
rayenv_code guarded(Call call, Args... args) noexcept {
  try {
    return kFunction(call, args...);
  } catch (const std::exception& problem) {
    ask(call, {.function = "set_error", .message = problem.what()});
    return RAYENV_FAILED;
  }
}

// The agent refuses such a request, and records the cause.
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

rayenv_code relay_open_entry(Call call, const rayenv_entry* entry, Sink path, uint32_t* ready) {
  if (!RAYENV_HAS_MEMBER(*entry, flags)) return ask_without_struct_size(call, "open_entry");
  const HostRequest request{.function = "open_entry",
                            .key = copy(entry->key),
                            .label = copy(entry->label),
                            .flags = entry->flags};
  return ask(call, request, path, ready);
}

rayenv_code relay_open(Call call, rayenv_str key, Sink path, uint32_t* ready) {
  const rayenv_entry entry{sizeof(entry), key, {}, 0};
  return relay_open_entry(call, &entry, path, ready);
}

rayenv_code relay_publish(Call call, rayenv_str key) {
  return ask(call, {.function = "publish", .key = copy(key)});
}

rayenv_code relay_unpack(Call call, rayenv_str uri, uint32_t flags, Sink path) {
  return ask(call, {.function = "unpack", .uri = copy(uri), .flags = flags}, path);
}

rayenv_code relay_set_fact(Call call, rayenv_str name, rayenv_str value) {
  return ask(call, {.function = "set_fact", .name = copy(name), .value = copy(value)});
}

rayenv_code relay_get_fact(Call call, rayenv_str name, Sink out) {
  return ask(call, {.function = "get_fact", .name = copy(name)}, out);
}

const void* relay_extension(Call /*call*/, rayenv_str name) noexcept {
  static constexpr rayenv_ext_run kRun{sizeof(kRun), guarded<relay_run>, [](Call call, Sink out) {
                                         ask(call, {"get_job_env"}, out);
                                       }};
  static constexpr rayenv_ext_store kStore{
      sizeof(kStore), guarded<relay_open>, guarded<relay_publish>, guarded<relay_open_entry>,
      [](Call call, Sink path) { return ask(call, {"shelf"}, path); }};
  static constexpr rayenv_ext_fetch kFetch{sizeof(kFetch), guarded<relay_unpack>};
  const auto wanted = copy(name);
  if (wanted == RAYENV_EXT_RUN) return &kRun;
  if (wanted == RAYENV_EXT_STORE) return &kStore;
  if (wanted == RAYENV_EXT_FETCH) return &kFetch;
  return nullptr;
}

constexpr rayenv_host kRelay{
    sizeof(rayenv_host),
    [](Call call, rayenv_str text) noexcept {
      ask(call, {.function = "set_error", .message = copy(text)});
    },
    [](Call call, Sink out) { ask(call, {"get_error"}, out); },
    [](Call call, uint32_t level, rayenv_str text) noexcept {
      ask(call, {.function = "log", .level = level, .message = copy(text)});
    },
    [](Call call, rayenv_str text) noexcept {
      ask(call, {.function = "notify", .message = copy(text)});
    },
    [](Call call, uint32_t time) { return ask(call, {.function = "wait", .milliseconds = time}); },
    guarded<relay_edit>,
    [](Call call, Sink out) { ask(call, {"get_launch"}, out); },
    guarded<relay_set_fact>,
    guarded<relay_get_fact>,
    [](Call call) { return ask(call, {"serve_every_worker"}); },
    relay_extension,
    [](Call call, uint32_t flags) { return ask(call, {.function = "follow", .flags = flags}); },
    [](Call call) { return ask(call, {"retire"}); }};

}  // namespace

void relay_host(rayenv_call& call, HostRequestHandler& handler) {
  call.host = &kRelay;
  call.host_data = &handler;
}

}  // namespace rayenv::agent
