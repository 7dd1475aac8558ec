#include "agent/warm/template.h"

namespace rayenv::agent {

bool Template::fits(const ForkSpec& other) const {
  if (state == State::kRetired || fork_spec.template_key != other.template_key ||
      fork_spec.preloads != other.preloads) {
    return false;
  }
  const auto matters = [&](const auto& name) {
    return reads.has(name) && !is_layer_variable(other, name);
  };
  return std::ranges::none_of(differences(fork_spec.variables, other.variables), matters) &&
         can_move_to_projects_of(other);
}

bool Template::can_move_to_projects_of(const ForkSpec& other) const {
  if (fork_spec.projects == other.projects && fork_spec.cwd == other.cwd &&
      fork_spec.layer == other.layer) {
    return true;
  }
  const auto matters = [&](const ForkSpec& spec) {
    return spec.has_own_metadata || std::ranges::any_of(spec.own_names, [&](const auto& name) {
             return names.contains(name);
           });
  };
  // An empty `cwd` is the raylet's folder, to which a fork cannot return.
  return state != State::kUnfit && !reads.has(kProjectsVariable) &&
         (fork_spec.cwd.empty() || !other.cwd.empty()) && !matters(fork_spec) && !matters(other);
}

void Template::order_spares(size_t count) {
  for (; state == State::kReady && spares.size() + ordered < count; ++ordered) process.order_fork();
}

void Template::measure() {
  if (spare_bytes == 0 && !spares.empty()) spare_bytes = spares.front().private_bytes();
  // A template that has no spare at this moment is about to get a new spare.
  const auto count = std::max<size_t>(spares.size(), 1);
  size_bytes = is_live() ? process.resident_bytes() + count * spare_bytes : 0;
}

TemplateInfo Template::info() const {
  const bool is_ready = state == State::kReady;
  Strings job_ids(jobs.begin(), jobs.end());
  std::erase(job_ids, "");
  return {id,
          process.pid(),
          is_ready ? "ready" : (is_live() ? "loading" : "unfit"),
          is_ready ? preloaded : fork_spec.preloads.modules(),
          size_bytes,
          forks,
          job_ids,
          note};
}

}  // namespace rayenv::agent
