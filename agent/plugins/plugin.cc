#include "agent/plugins/plugin.h"

#include <cstring>

#include "agent/plugins/library.h"

namespace rayenv::agent {
namespace {

struct HookInfo {
  const char* name;
  rayenv_hook rayenv_plugin::*member;
};

// In the order of Hook.
constexpr std::array<HookInfo, 11> kHooks{{
    {"init", nullptr},
    {"validate", &rayenv_plugin::validate},
    {"create", &rayenv_plugin::create},
    {"delete_env", &rayenv_plugin::delete_env},
    {"evict", &rayenv_plugin::evict},
    {"create_for_worker", &rayenv_plugin::create_for_worker},
    {"wrap_worker", &rayenv_plugin::wrap_worker},
    {"attach_worker", &rayenv_plugin::attach_worker},
    {"update_for_worker", &rayenv_plugin::update_for_worker},
    {"delete_for_worker", &rayenv_plugin::delete_for_worker},
    {"inspect_worker", &rayenv_plugin::inspect_worker},
}};

std::string abi_text(uint32_t major, uint32_t minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

Strings comma_list(const char* text) {
  auto names = split(text == nullptr ? "" : text, ',');
  for (auto& name : names) name = to_utf8(std::string(trim(name)));
  return names;
}

// The plugin's table in this host's layout: members that it lacks are zero, newer ones are dropped.
Result<rayenv_plugin> read_table(const rayenv_plugin* theirs) {
  if (theirs == nullptr) return error("its rayenv_plugin_entry returned NULL");
  if (theirs->abi_major != RAYENV_ABI_MAJOR) {
    return error("it was built for plugin ABI " + abi_text(theirs->abi_major, theirs->abi_minor) +
                 ", and this rayenv has ABI " + abi_text(RAYENV_ABI_MAJOR, RAYENV_ABI_MINOR))
        .hint("rebuild it against this rayenv's headers");
  }
  if (theirs->struct_size < offsetof(rayenv_plugin, init)) {
    return error("its rayenv_plugin.struct_size is not set");
  }
  rayenv_plugin table{};
  std::memcpy(&table, theirs, std::min<size_t>(theirs->struct_size, sizeof(table)));
  const std::string_view name = table.name == nullptr ? "" : table.name;
  if (name.empty() || !std::ranges::all_of(
                          name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
    return error("its name must be made of letters, digits and '_'");
  }
  if (table.priority < 0 || table.priority > 100) {
    return error("its priority is " + std::to_string(table.priority) + ", outside 0 to 100");
  }
  return table;
}

}  // namespace

const char* hook_name(Hook hook) { return kHooks.at(static_cast<size_t>(hook)).name; }

Result<std::unique_ptr<Plugin>> Plugin::load(const fs::path& file, const Services& services) {
  const auto entry = load_plugin_table(file);
  const auto table = entry.ok() ? read_table(*entry) : entry.status();
  if (!table.ok()) return table.status().context("cannot load the plugin " + file.string());
  return std::make_unique<Plugin>(*table, file, services);
}

Plugin::Plugin(const rayenv_plugin& table, fs::path file, const Services& services)
    : table_(table),
      file_(std::move(file)),
      services_(services),
      name_(table.name),
      fields_(comma_list(table.fields == nullptr ? table.name : table.fields)) {}

Plugin::~Plugin() {
  if (started_ && table_.shutdown != nullptr) table_.shutdown(instance_);
}

Status Plugin::start(const PluginConfig& config) {
  const auto known = comma_list(table_.options);
  for (const auto& [option, place] : config.option_places) {
    if (contains(known, option)) continue;
    return error(place + ": unknown key 'plugins." + name_ + ".options." + option + "'")
        .hint(suggest(option, known));
  }
  table_.priority = config.priority.value_or(table_.priority);
  options_ = config.options;
  if (table_.init != nullptr) {
    Scope scope;
    const CallInputs inputs;
    HostCall call(services_, name_, options_, Hook::kInit, inputs, scope);
    const auto status = call.finish(table_.init(&instance_, call.abi()));
    RAYENV_TRY(config.options_place.empty() ? status : status.context(config.options_place));
    every_worker_ = call.serves_every_worker();
  }
  started_ = true;
  return {};
}

Status Plugin::call(Hook hook, const CallInputs& inputs, Scope& scope) const {
  if (!has(hook)) return {};
  log(Level::kDebug, name_ + ": " + hook_name(hook) + " " + inputs.env_id + " " + inputs.worker_id);
  HostCall call(services_, name_, options_, hook, inputs, scope);
  return call.finish(function(hook)(instance_, call.abi()));
}

bool Plugin::has_worker_hooks() const {
  return has(Hook::kCreateForWorker) || has(Hook::kWrapWorker) || has(Hook::kAttachWorker) ||
         has(Hook::kUpdateForWorker) || has(Hook::kDeleteForWorker) || has(Hook::kInspectWorker);
}

std::string Plugin::version() const {
  return to_utf8(table_.version == nullptr ? "" : table_.version);
}

std::string Plugin::abi() const { return abi_text(table_.abi_major, table_.abi_minor); }

rayenv_hook Plugin::function(Hook hook) const {
  const auto member = kHooks.at(static_cast<size_t>(hook)).member;
  return member == nullptr ? nullptr : table_.*member;
}

}  // namespace rayenv::agent
