// The hooks of plugin.h, by number.
#pragma once

#include <rayenv/plugin.h>

#include <array>
#include <cstddef>

namespace rayenv::agent {

enum class Hook {
  kInit,
  kValidate,
  kCreate,
  kDeleteEnv,
  kEvict,
  kDiagnose,
  kCreateForWorker,  // This hook and the hooks below run for workers.
  kWrapWorker,
  kAttachWorker,
  kUpdateForWorker,
  kDeleteForWorker,
  kInspectWorker,
  kEnclose,
};

struct HookInfo {
  const char* name;
  rayenv_hook rayenv_plugin::*member;  // Null for init, whose type differs.
};

// In the order of Hook.
inline constexpr std::array<HookInfo, 13> kHooks{{
    {"init", nullptr},
    {"validate", &rayenv_plugin::validate},
    {"create", &rayenv_plugin::create},
    {"delete_env", &rayenv_plugin::delete_env},
    {"evict", &rayenv_plugin::evict},
    {"diagnose", &rayenv_plugin::diagnose},
    {"create_for_worker", &rayenv_plugin::create_for_worker},
    {"wrap_worker", &rayenv_plugin::wrap_worker},
    {"attach_worker", &rayenv_plugin::attach_worker},
    {"update_for_worker", &rayenv_plugin::update_for_worker},
    {"delete_for_worker", &rayenv_plugin::delete_for_worker},
    {"inspect_worker", &rayenv_plugin::inspect_worker},
    {"enclose", &rayenv_plugin::enclose},
}};

inline const char* hook_name(Hook hook) { return kHooks.at(static_cast<size_t>(hook)).name; }

}  // namespace rayenv::agent
