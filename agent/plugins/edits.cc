#include "agent/plugins/edits.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {
namespace {

bool has(const Edit& edit, uint32_t flag) { return (edit.flags & flag) != 0; }
bool has_nul(const std::string& text) { return text.find('\0') != std::string::npos; }

int rank(const Edit& edit) {
  return has(edit, RAYENV_EDIT_OVERRIDE) ? 1 : has(edit, RAYENV_EDIT_FALLBACK) ? -1 : 0;
}

bool is_about_variable(const Edit& edit) {
  return edit.kind == RAYENV_EDIT_SET_ENV || edit.kind == RAYENV_EDIT_UNSET_ENV ||
         edit.kind == RAYENV_EDIT_PREPEND_PATH;
}

std::string subject(const Edit& edit) {
  if (is_about_variable(edit)) return "the variable " + to_json_text(edit.name);
  switch (edit.kind) {
    case RAYENV_EDIT_CWD:
      return "the working folder";
    case RAYENV_EDIT_INTERPRETER:
      return "the interpreter";
    case RAYENV_EDIT_ENTRYPOINT:
      return "the entry point";
    case RAYENV_EDIT_MOUNT:
      return "a mount";
    case RAYENV_EDIT_CLASS_PATH:
      return "the class path";
    default:
      return "a wrapper";
  }
}

// Returns what is wrong with the edit, or null.
const char* fault_of(const Edit& edit) {
  if (has_nul(edit.name) || has_nul(edit.value) || std::ranges::any_of(edit.args, has_nul)) {
    return "it holds a NUL byte";
  }
  if (edit.name.size() + 1 + edit.value.size() > kLongestVariable) {
    return "it is longer than the 128KiB that Linux allows";
  }
  if (edit.kind == RAYENV_EDIT_INTERPRETER || edit.kind == RAYENV_EDIT_WRAP) {
    return edit.args.empty() ? "the command is empty" : nullptr;
  }
  if (!is_about_variable(edit))
    return edit.value.starts_with('/') ? nullptr : "the path is not absolute";
  if (edit.name.empty() || edit.name.find('=') != std::string::npos) {
    return "a name must not be empty or hold '='";
  }
  if (edit.kind == RAYENV_EDIT_PREPEND_PATH &&
      (edit.value.empty() || edit.value.find(':') != std::string::npos)) {
    return "a path entry must not be empty or hold ':'";
  }
  return nullptr;
}

}  // namespace

Status Edits::add(Edit edit) {
  if (edit.kind < RAYENV_EDIT_SET_ENV || edit.kind > RAYENV_EDIT_CLASS_PATH) {
    return error("unknown kind of edit " + std::to_string(edit.kind)).hint("upgrade rayenv");
  }
  if (const char* fault = fault_of(edit))
    return error("cannot set " + subject(edit) + ": " + fault);
  if (edit.kind >= RAYENV_EDIT_PREPEND_PATH) {
    list_.push_back(std::move(edit));
    return {};
  }
  // A setup-only variable has a slot of its own, since workers never see it.
  const Slot slot = !is_about_variable(edit)            ? Slot{edit.kind, ""}
                    : has(edit, RAYENV_EDIT_SETUP_ONLY) ? Slot{0, edit.name}
                                                        : Slot{RAYENV_EDIT_SET_ENV, edit.name};
  const auto [place, is_new] = singles_.try_emplace(slot, list_.size());
  if (is_new) {
    list_.push_back(std::move(edit));
    return {};
  }
  auto& held = list_[place->second];
  if (held.owner == edit.owner || has(edit, RAYENV_EDIT_REPLACE) || rank(edit) > rank(held)) {
    held = std::move(edit);
  } else if (rank(edit) == rank(held) && std::tie(held.kind, held.value, held.args) !=
                                             std::tie(edit.kind, edit.value, edit.args)) {
    return error("the plugins " + held.owner + " and " + edit.owner + " both set " + subject(edit))
        .hint("remove the setting from either plugin's field");
  }
  return {};
}

Status Edits::add_to_enclosure(Edit edit) {
  if (const char* fault = fault_of(edit))
    return error("cannot set " + subject(edit) + ": " + fault);
  if (!enclosure_.empty() && enclosure_[0].owner != edit.owner) {
    return error("the plugins " + enclosure_[0].owner + " and " + edit.owner +
                 " both enclose the worker")
        .hint("remove either plugin's field from the runtime_env");
  }
  edit.flags = 0;
  enclosure_.push_back(std::move(edit));
  return {};
}

bool Edits::enclosed() const {
  return std::ranges::count(enclosure_, RAYENV_EDIT_WRAP, &Edit::kind) > 0;
}

void Edits::set_variables(Environ& variables, bool setup_only) const {
  size_t total = 0;
  for (const auto& edit : list_) {
    if (has(edit, RAYENV_EDIT_SETUP_ONLY) != setup_only) continue;
    if (edit.kind == RAYENV_EDIT_UNSET_ENV) variables.erase(edit.name);
    if (edit.kind != RAYENV_EDIT_SET_ENV) continue;
    // Each expansion can double a value, so expansion stops at kLongestVariable and kAllVariables.
    // No process can start beyond either limit.
    const bool expands = has(edit, RAYENV_EDIT_EXPAND) && total <= kAllVariables;
    auto value = expands ? expand_references(edit.value, variables, kLongestVariable) : edit.value;
    total += value.size();
    variables[edit.name] = std::move(value);
  }
}

Environ Edits::worker_env(const Environ& base) const {
  Environ variables = base;
  if (enclosed()) {
    for (const auto& edit : enclosure_) {
      if (edit.kind == RAYENV_EDIT_SET_ENV) variables[edit.name] = edit.value;
    }
    return variables;
  }
  set_variables(variables, false);
  for (const auto& edit : list_) {
    if (edit.kind != RAYENV_EDIT_PREPEND_PATH) continue;
    auto& list = variables[edit.name];
    list = list.empty() ? edit.value : edit.value + ":" + list;
    const auto inherited = lookup(base, edit.name);
    if (has(edit, RAYENV_EDIT_KEEP_NODE) && !inherited.empty() &&
        !list.ends_with(":" + inherited)) {
      list += ":" + inherited;
    }
  }
  if (!cwd().empty()) variables["PWD"] = cwd();
  return variables;
}

Environ Edits::setup_env(Environ base) const {
  set_variables(base, true);
  set_variables(base, false);
  return base;
}

const Edit& Edits::single(uint32_t kind) const {
  static const Edit kNone;
  const auto place = singles_.find({kind, ""});
  return place == singles_.end() ? kNone : list_[place->second];
}

Strings Edits::wrapper() const {
  Strings prefix;
  for (const auto* edits : {&list_, &enclosure_}) {
    for (const auto& edit : *edits) {
      if (edit.kind != RAYENV_EDIT_WRAP) continue;
      prefix.insert(has(edit, RAYENV_EDIT_INNER) ? prefix.end() : prefix.begin(), edit.args.begin(),
                    edit.args.end());
    }
  }
  return prefix;
}

Strings Edits::class_path() const {
  Strings folders;
  for (const auto& edit : list_) {
    if (edit.kind == RAYENV_EDIT_CLASS_PATH) folders.push_back(edit.value);
  }
  return folders;
}

Strings Edits::python_command(const std::string& node_python) const {
  auto command = wrapper();
  append(command, interpreter().empty() ? Strings{node_python} : interpreter());
  return command;
}

std::string Edits::describe(const Environ& base) const {
  if (!enclosure_.empty()) {
    auto inner = *this;
    inner.enclosure_.clear();
    return inner.describe(base);
  }
  const auto variables = worker_env(base);
  Json written = Json::array();
  Json paths = Json::array();
  Json env = Json::object();
  Json mounts = Json::array();
  for (const auto& edit : list_) {
    if (edit.kind == RAYENV_EDIT_MOUNT) {
      mounts.push_back({{"path", edit.value}, {"read_only", has(edit, RAYENV_EDIT_READ_ONLY)}});
    } else if (is_about_variable(edit) && !has(edit, RAYENV_EDIT_SETUP_ONLY)) {
      env[edit.name] = variables.contains(edit.name) ? Json(variables.at(edit.name)) : Json();
      const bool is_path = edit.kind == RAYENV_EDIT_PREPEND_PATH;
      const char* kind = is_path ? "prepend" : edit.kind == RAYENV_EDIT_SET_ENV ? "set" : "unset";
      (is_path ? paths : written)
          .push_back({{"kind", kind}, {"name", edit.name}, {"value", edit.value}});
    }
  }
  written.insert(written.end(), paths.begin(), paths.end());
  return to_json_text({{"env", env},
                       {"variables", written},
                       {"cwd", cwd()},
                       {"interpreter", interpreter()},
                       {"entrypoint", entrypoint()},
                       {"mounts", mounts},
                       {"class_path", class_path()},
                       {"wrapper", wrapper()}});
}

}  // namespace rayenv::agent
