#include "agent/runner/protocol.h"

#include "agent/loader/abi_text.h"

namespace rayenv::agent {
namespace {

// Visits each input of a HookCall together with the same input of a rayenv_call.
void for_each_input(auto& message, auto& call, const auto& visit_text, const auto& visit_number) {
  visit_text(message.options, call.options);
  visit_text(message.spec, call.spec);
  visit_text(message.runtime_env, call.runtime_env);
  visit_text(message.env_id, call.env_id);
  visit_text(message.job_id, call.job_id);
  visit_text(message.worker_id, call.worker_id);
  visit_text(message.worker_type, call.worker_type);
  visit_text(message.language, call.language);
  visit_text(message.grant, call.grant);
  visit_text(message.entry_key, call.entry_key);
  visit_text(message.entry_path, call.entry_path);
  visit_number(message.pid, call.pid);
  visit_number(message.idle, call.idle);
  visit_number(message.put_pending_bytes, call.put_pending_bytes);
  visit_number(message.put_total_bytes, call.put_total_bytes);
}

}  // namespace

void to_json(Json& json, Hook hook) { json = hook_name(hook); }

void from_json(const Json& json, Hook& hook) {
  const auto* found =
      std::ranges::find_if(kHooks, [&](const auto& each) { return json == each.name; });
  if (found == kHooks.end()) throw std::invalid_argument("it names an unknown hook");
  hook = static_cast<Hook>(found - kHooks.begin());
}

HookCall HookCall::from_abi(Hook hook, const rayenv_call& call) {
  HookCall message;
  message.hook = hook;
  for_each_input(
      message, call, [](std::string& to, rayenv_str from) { to = copy(from); },
      [](auto& to, auto from) { to = from; });
  return message;
}

rayenv_call HookCall::to_abi() const {
  rayenv_call call{};
  call.struct_size = sizeof(call);
  for_each_input(
      *this, call, [](const std::string& from, rayenv_str& to) { to = view(from); },
      [](auto from, auto& to) { to = from; });
  return call;
}

}  // namespace rayenv::agent
