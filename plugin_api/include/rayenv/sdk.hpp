// The C++ SDK. A plugin is a default-constructible class with a kInfo and any of the hooks of
// plugin.h, each as `rayenv::Status name(rayenv::Call&)`, followed by RAYENV_PLUGIN(Class). The
// class's destructor is the shutdown hook. Hooks run concurrently, so keep the state of an env or a
// worker in the call (as facts), not in members.
#pragma once

#include <rayenv/plugin.h>

#include <exception>
#include <memory>
#include <rayenv/call.hpp>

namespace rayenv {

// See the members of the same names in rayenv_plugin.
struct Info {
  const char* name;
  const char* version = "0";
  int64_t priority = 10;
  const char* fields = nullptr;
  const char* options = nullptr;
  const char* field_schemas = nullptr;
  const char* options_schema = nullptr;
};

namespace detail {

// Runs `Status body(Call&)` and hands its error, or its exception, to the host.
template <class Plugin, class Body>
rayenv_code guarded(const rayenv_call* raw, const Body& body) noexcept {
  Status status;
  try {
    const char* fields = Plugin::kInfo.fields;
    const auto names = split(fields == nullptr ? Plugin::kInfo.name : fields, ',');
    Call call(*raw, names.empty() ? "" : std::string(trim(names.front())));
    status = body(call);
  } catch (const std::exception& problem) {
    status = error(problem.what());
  } catch (...) {
    status = error("threw something that is not a std::exception");
  }
  if (!status.ok()) raw->host->set_error(raw, {status.message().data(), status.message().size()});
  return status.code();
}

template <class Plugin>
rayenv_plugin make_table() {
  rayenv_plugin table{};
  table.struct_size = sizeof(table);
  table.abi_major = RAYENV_ABI_MAJOR;
  table.abi_minor = RAYENV_ABI_MINOR;
  table.name = Plugin::kInfo.name;
  table.version = Plugin::kInfo.version;
  table.fields = Plugin::kInfo.fields;
  table.options = Plugin::kInfo.options;
  table.field_schemas = Plugin::kInfo.field_schemas;
  table.options_schema = Plugin::kInfo.options_schema;
  table.priority = Plugin::kInfo.priority;
  table.init = [](void** instance, const rayenv_call* raw) {
    return guarded<Plugin>(raw, [instance]([[maybe_unused]] Call& call) -> Status {
      auto plugin = std::make_unique<Plugin>();
      if constexpr (requires { &Plugin::init; }) RAYENV_TRY(plugin->init(call));
      *instance = plugin.release();
      return {};
    });
  };
  table.shutdown = [](void* instance) { delete static_cast<Plugin*>(instance); };

// A method is found by name alone, so that a wrong signature is a compile error and not a hook
// that silently never runs.
#define RAYENV_BIND_HOOK(hook)                                       \
  if constexpr (requires { &Plugin::hook; }) {                       \
    table.hook = [](void* instance, const rayenv_call* raw) {        \
      return guarded<Plugin>(raw, [instance](Call& call) -> Status { \
        return static_cast<Plugin*>(instance)->hook(call);           \
      });                                                            \
    };                                                               \
  }
  RAYENV_BIND_HOOK(validate)
  RAYENV_BIND_HOOK(create)
  RAYENV_BIND_HOOK(delete_env)
  RAYENV_BIND_HOOK(evict)
  RAYENV_BIND_HOOK(create_for_worker)
  RAYENV_BIND_HOOK(wrap_worker)
  RAYENV_BIND_HOOK(attach_worker)
  RAYENV_BIND_HOOK(update_for_worker)
  RAYENV_BIND_HOOK(delete_for_worker)
  RAYENV_BIND_HOOK(inspect_worker)
  RAYENV_BIND_HOOK(enclose)
  RAYENV_BIND_HOOK(diagnose)
#undef RAYENV_BIND_HOOK
  return table;
}

}  // namespace detail
}  // namespace rayenv

#define RAYENV_PLUGIN(Class)                                                   \
  extern "C" const rayenv_plugin* rayenv_plugin_entry(void) {                  \
    static const rayenv_plugin kTable = ::rayenv::detail::make_table<Class>(); \
    return &kTable;                                                            \
  }
