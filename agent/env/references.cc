#include "agent/env/references.h"

namespace rayenv::agent {

constexpr const char* kSavedNames = "named env/";

void EnvReferences::resume(SavedState& saved_state, const std::map<std::string, EnvRef>& setups) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, env] : setups) {
    const int count = saved_state.references[without_setup_number(id)];
    if (count <= 0) continue;
    auto& counted = counted_[without_setup_number(id)];
    counted.count = count;
    counted.setups[id] = {env};
  }
  for (const auto& [name, item] : saved_state.take(kSavedNames)) {
    if (setups.contains(item.value)) named_[name] = setups.at(item.value);
  }
}

void EnvReferences::add(const EnvRef& env) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  auto& counted = counted_[without_setup_number(env->spec.id)];
  ++counted.count;
  counted.setups.try_emplace(env->spec.id, HeldSetup{env}).first->second.last_check = Clock::now();
}

Result<EnvRef> EnvReferences::drop(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto counted = counted_.find(without_setup_number(id));
  if (counted == counted_.end()) return error("env " + id + " has no reference to drop");
  const auto any_setup = counted->second.setups.begin()->second.env;
  if (--counted->second.count > 0) return any_setup;
  const auto last = std::make_shared<Counted>(std::move(counted_.extract(counted).mapped()));
  return EnvRef(last, any_setup.get());
}

std::optional<std::set<std::string>> EnvReferences::jobs_if_idle(const std::string& id,
                                                                 Clock::duration idle_time) {
  const auto counted = counted_.find(without_setup_number(id));
  if (counted == counted_.end() || !counted->second.setups.contains(id)) return {};
  const auto& held = counted->second.setups.at(id);
  if (held.env.use_count() > 1 || Clock::now() - held.last_check < idle_time) return {};
  return envs_.jobs_if_idle(id, idle_time);
}

void EnvReferences::drop_abandoned(Clock::duration idle_time,
                                   const std::function<bool(const std::string&)>& has_ended) {
  std::unique_lock lock(mutex_);
  Strings ids;
  for (const auto& [env_id, counted] : counted_) {
    for (const auto& [id, held] : counted.setups) ids.push_back(id);
  }
  for (const auto& id : ids) {
    const auto jobs = jobs_if_idle(id, idle_time);
    if (!jobs) continue;
    const auto asked = Clock::now();
    lock.unlock();
    const bool all_ended = std::all_of(jobs->rbegin(), jobs->rend(), has_ended);
    lock.lock();
    if (!jobs_if_idle(id, idle_time + (Clock::now() - asked))) continue;
    const auto env_id = without_setup_number(id);
    auto& setups = counted_[env_id].setups;
    setups.at(id).last_check = Clock::now();
    if (!all_ended) continue;
    const auto dropped = setups.extract(id);  // Released after the supervisor has been told.
    if (!setups.empty()) continue;
    counted_.erase(env_id);
    supervisor_.forget_references(env_id);
  }
}

void EnvReferences::hold_by_name(const std::string& name, const EnvRef& env) {
  const std::lock_guard lock(mutex_);
  supervisor_.save(kSavedNames + name, env->spec.id);
  if (!stopping_) named_[name] = env;
}

std::vector<EnvInfo> EnvReferences::list_envs() const {
  const std::lock_guard lock(mutex_);
  auto envs = envs_.list();
  for (auto& env : envs) {
    const auto counted = counted_.find(without_setup_number(env.spec.id));
    if (env.state == "ready" && counted != counted_.end()) env.references = counted->second.count;
  }
  return envs;
}

void EnvReferences::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  counted_.clear();
  named_.clear();
}

}  // namespace rayenv::agent
