// Ends templates that are idle, that exceed the node's bounds, or whose memory tasks need.
#include <rayenv/quantity.hpp>

#include "agent/warm/templates.h"

namespace rayenv::agent {
namespace {

// Ray's memory monitor looks every 250 ms.
constexpr auto kMemoryInterval = std::chrono::milliseconds(100);
constexpr int kMemoryChecksPerSweep = 5;
constexpr auto kPauseAfterShortage = std::chrono::seconds(10);
constexpr auto kJobCheckInterval = std::chrono::seconds(5);
constexpr const char* kShortOfMemory = "the node is close to the threshold of Ray's memory monitor";

// A running job keeps its preloads however long it is idle, and so does the node. A template with
// no preloads loads too quickly to be worth keeping.
bool outlasts_idle_time(const Template& tmpl) {
  return tmpl.is_live() && !tmpl.fork_spec.preloads.is_empty() && !tmpl.jobs.empty();
}

bool has_running_job(const Template& tmpl) { return tmpl.jobs.size() > tmpl.jobs.count(""); }

}  // namespace

void Templates::keep_sweeping() {
  const auto threshold =
      KillThreshold::read(node_environ(), parts_.gcs.system_config().value_or(""));
  for (int count = 1; sleep_for(kMemoryInterval, stop_.get_token()); ++count) {
    const bool is_short = threshold.is_near(NodeMemory::read());
    Lock lock(mutex_);
    kill_threshold_ = threshold;
    if (is_short) {
      memory_short_until_ = Clock::now() + kPauseAfterShortage;
      evict_one(kShortOfMemory, /*even_if_loading=*/true);
    }
    if (count % kMemoryChecksPerSweep != 0) continue;
    sweep(lock);
    sweeping_ = !templates_.empty();
    if (!sweeping_) return;
  }
}

Status Templates::check_room() {
  if (Clock::now() < memory_short_until_ || kill_threshold_.is_near(NodeMemory::read())) {
    return error(kShortOfMemory);
  }
  const auto busy = std::ranges::count_if(templates_, [](const TemplatePtr& each) {
    return each->state == State::kLoading || each->waiting > 0;
  });
  if (std::cmp_less(busy, settings_.max_templates)) return {};
  return error("every template is busy, and there is no room for another");
}

void Templates::check_size(Template& tmpl) {
  tmpl.measure();
  if (tmpl.size_bytes <= max_memory_bytes_) return;
  mark_unfit(tmpl, "the template takes more memory than the node's warm_start.max_memory, " +
                       format_size(max_memory_bytes_));
}

void Templates::sweep(Lock& lock) {
  for (const auto& each : templates_) check_size(*each);
  if (!exceeded_bound().empty() || Clock::now() > next_job_check_) forget_ended_jobs(lock);
  for (const auto& each : templates_) {
    if (is_idle(*each) && !outlasts_idle_time(*each)) retire(*each, "the template is idle");
  }
  while (!exceeded_bound().empty() && evict_one(exceeded_bound(), /*even_if_loading=*/false)) {
  }
  std::erase_if(templates_, [](const TemplatePtr& each) {
    return each->state == State::kRetired && !each->process.is_running();
  });
}

void Templates::forget_ended_jobs(Lock& lock) {
  std::set<std::string> ended;
  for (const auto& each : templates_) {
    if (each->is_live()) ended.insert(each->jobs.begin(), each->jobs.end());
  }
  ended.erase("");
  lock.unlock();
  // Detached actors, such as Serve's, run on after their job's driver.
  for (const auto& worker : parts_.workers.last_seen()) ended.erase(worker.job_id);
  bool is_gcs_up = true;
  std::erase_if(ended, [&](const std::string& job_id) {
    if (!is_gcs_up || stop_.stop_requested()) return true;
    const auto job = parts_.gcs.find_job(job_id);
    is_gcs_up = job.ok() || job.status().code() == RAYENV_NOT_FOUND;
    return job.ok() ? !job->is_dead : !is_gcs_up;
  });
  lock.lock();
  for (const auto& each : templates_) {
    std::erase_if(each->jobs, [&](const auto& job_id) { return ended.contains(job_id); });
  }
  next_job_check_ = Clock::now() + kJobCheckInterval;
}

bool Templates::is_idle(const Template& tmpl) const {
  return tmpl.waiting == 0 && Clock::now() > tmpl.last_used + settings_.idle_time;
}

// Returns a sentence about the bound that the templates exceed, or "".
std::string Templates::exceeded_bound() const {
  size_t count = 0;
  uint64_t bytes = 0;
  for (const auto& each : templates_) {
    count += each->is_live() ? 1 : 0;
    bytes += each->size_bytes;
  }
  if (count > settings_.max_templates) return "the node has reached warm_start.max_templates";
  if (bytes <= max_memory_bytes_) return "";
  return "together the templates take more than warm_start.max_memory, " +
         format_size(max_memory_bytes_);
}

bool Templates::evict_one(const std::string& reason, bool even_if_loading) {
  const auto worth = [](const TemplatePtr& tmpl) {
    return std::tuple(has_running_job(*tmpl), outlasts_idle_time(*tmpl), tmpl->last_used);
  };
  TemplatePtr victim;
  for (const auto& each : templates_) {
    if (each->is_live() && (!victim || worth(each) < worth(victim))) victim = each;
  }
  if (!victim || (victim->waiting > 0 && has_running_job(*victim) && !even_if_loading))
    return false;
  retire(*victim, reason);
  if (const auto packages = packages_of(victim->preloaded); !packages.empty()) {
    for (const auto& job_id : victim->jobs) {
      parts_.notices.tell(job_id, "evicted " + packages,
                          error("the template that preloads " + packages + " has ended, so the " +
                                "next worker will start more slowly: " + reason));
    }
  }
  return true;
}

}  // namespace rayenv::agent
