// The messages between the agent and a runner: rayenv-runner, or python/rayenv/_bridge/main.py.
//
// The runner starts with a control socket as its stdin, and sends a Greeting or an ErrorMessage on
// it. For each call, the agent passes a new socket over the control socket. The agent closes the
// control socket to make the runner shut down. On a call's socket:
//
//   agent:  HookCall
//   runner: HostRequest, any number of times. The agent answers each with a HostReply.
//   runner: HookResult
//
// In place of a HookCall, the agent may send a StateRequest, which is answered with a RunnerState.
#pragma once

#include "agent/ipc/message.h"
#include "agent/loader/library.h"

namespace rayenv::agent {

// A command's captured output is at most 64 MiB, and JSON may write a byte as six.
inline constexpr uint32_t kLargestRunnerMessage = 385U << 20;

// A hook is serialized as its name.
void to_json(Json& json, Hook hook);
void from_json(const Json& json, Hook& hook);

struct Greeting : Description {
  RAYENV_MESSAGE(Greeting, "plugin", name, version, abi, fields, options, field_schemas,
                 options_schema, priority, hooks)
};

// The hook to run, and the inputs of rayenv_call.
struct HookCall {
  static HookCall from_abi(Hook hook, const rayenv_call& call);
  // The result points into this message's strings, and its `host` is null.
  rayenv_call to_abi() const;

  Hook hook = Hook::kInit;
  std::string options, spec, runtime_env, env_id, job_id, worker_id, worker_type, language;
  std::string grant, entry_key, entry_path;
  int64_t pid = 0;
  uint64_t idle = 0, put_pending_bytes = 0, put_total_bytes = 0;
  RAYENV_MESSAGE(HookCall, "call", hook, options, spec, runtime_env, env_id, job_id, worker_id,
                 worker_type, language, grant, entry_key, entry_path, pid, idle, put_pending_bytes,
                 put_total_bytes)
};

// A call of one function of rayenv_host or of an extension. The other fields are that function's
// parameters, or the members of the struct that it takes, under their names in <rayenv/plugin.h>.
struct HostRequest {
  std::string function;
  bool has_struct_size = true;  // False if the plugin did not set struct_size.
  uint32_t level = 0, milliseconds = 0, kind = 0;
  std::string message = {}, name = {}, value = {}, key = {}, label = {}, uri = {};
  Strings args = {}, env = {};
  std::string cwd = {};
  uint64_t flags = 0;
  bool captures_output = false;
  RAYENV_MESSAGE(HostRequest, "request", function, has_struct_size, level, milliseconds, kind,
                 message, name, value, key, label, uri, args, env, cwd, flags, captures_output)
};

struct HostReply {
  rayenv_code code = RAYENV_OK;
  std::string text;    // What the function wrote to its sink.
  uint32_t ready = 0;  // The `ready` output of open_entry.
  RAYENV_MESSAGE(HostReply, "reply", code, text, ready)
};

struct HookResult {
  rayenv_code code = RAYENV_OK;
  RAYENV_MESSAGE(HookResult, "done", code)
};

struct StateRequest {
  static constexpr const char* kType = "get_state";
};

// What `rayenv plugin check` compares before and after a plugin's calls, to find leaks.
struct RunnerState {
  int64_t heap_bytes = 0;
  int64_t descriptors = 0;
  int64_t threads = 0;  // Counts only the threads that the plugin started.
  int64_t children = 0;
  std::string surroundings;  // The working folder, the variables and the signals that are handled.
  RAYENV_MESSAGE(RunnerState, "state", heap_bytes, descriptors, threads, children, surroundings)
};

}  // namespace rayenv::agent
