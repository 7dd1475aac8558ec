#include "agent/warm/templates.h"

#include <rayenv/quantity.hpp>

namespace rayenv::agent {
namespace {

// The next spare fork is delayed, since the worker that has just registered needs the CPU more.
constexpr auto kSpareDelay = std::chrono::milliseconds(30);
constexpr auto kLauncherPollInterval = std::chrono::milliseconds(100);
constexpr int kMostFailures = 3;
constexpr size_t kLongestCause = 4096;
// Workers wait for preloads for this many times WarmSettings::timeout, which makes four of the
// raylet's time-outs. The raylet replaces a worker after each time-out, and fails a task after six.
constexpr int kTimeoutsForPreloads = 12;
constexpr uint64_t kSmallestDefaultBound = uint64_t{256} << 20;

}  // namespace

Templates::Templates(WarmSettings settings, TemplateSetup setup, Parts parts)
    : settings_(std::move(settings)),
      max_memory_bytes_(settings_.max_memory_bytes.value_or(
          std::max(NodeMemory::read().total_bytes / 4, kSmallestDefaultBound))),
      setup_(std::move(setup)),
      parts_(parts) {}

Result<Fork> Templates::take(const ForkSpec& fork_spec, const UniqueFd& launcher_pidfd) {
  Lock lock(mutex_);
  const auto first_new_id = last_id_;
  while (true) {
    RAYENV_ASSIGN(tmpl, await_spare(lock, fork_spec, launcher_pidfd));
    auto fork = std::move(tmpl->spares.front());
    tmpl->spares.pop_front();
    const auto sources = tmpl->process.sources();
    const auto early = tmpl->early_check;
    const bool is_checked =
        fork_spec.has_env && early.changed_path.valid() && early.request == env_requests_;
    lock.unlock();  // The sources may be on a slow network file system.
    const auto changed_path = is_checked ? early.changed_path.get() : sources->first_change();
    lock.lock();
    if (changed_path) {
      const auto cause = fork_spec.redact(*changed_path) + " has changed";
      const bool is_new = tmpl->number > first_new_id;
      if (is_new && std::exchange(changed_while_loading_, *changed_path) == *changed_path) {
        mark_unfit(*tmpl, cause + " during two loads in a row");
        return error(tmpl->note);
      }
      retire(*tmpl, cause);
      if (is_new) return error(cause);
    } else if (!fork.has_ended()) {
      if (tmpl->forks++ == 0) changed_while_loading_.clear();
      fork.changed = differences(tmpl->fork_spec.variables, fork_spec.variables);
      return fork;
    }
  }
}

Status Templates::load(const ForkSpec& fork_spec) {
  Lock lock(mutex_);
  return await_spare(lock, fork_spec, UniqueFd()).status();
}

Result<Templates::TemplatePtr> Templates::await_spare(Lock& lock, const ForkSpec& fork_spec,
                                                      const UniqueFd& launcher_pidfd) {
  auto since = Clock::now();
  for (TemplatePtr started; !stop_.stop_requested();) {
    auto tmpl = find_fitting(fork_spec);
    if (!tmpl) {
      if (started) return error("the new template has ended: " + started->note);
      RAYENV_ASSIGN(fresh, start(fork_spec));
      tmpl = started = fresh;
    }
    if (tmpl->state == State::kUnfit) return error(tmpl->note);
    tmpl->jobs.insert(fork_spec.job_id);
    tmpl->last_used = Clock::now();
    if (!tmpl->spares.empty()) return tmpl;
    if (tmpl->state == State::kLoading && !fork_spec.preloads.is_empty()) since = Clock::now();
    RAYENV_TRY(check_wait(*tmpl, since, launcher_pidfd));
    tmpl->order_spares(++tmpl->waiting);
    changed_.wait_for(lock, kLauncherPollInterval);
    --tmpl->waiting;
  }
  return error("the node is stopping");
}

Status Templates::check_wait(Template& tmpl, Clock::time_point since,
                             const UniqueFd& launcher_pidfd) {
  const bool has_preloads = !tmpl.fork_spec.preloads.is_empty();
  const bool launcher_has_ended = launcher_pidfd && ends_within(launcher_pidfd, {});
  if (launcher_has_ended && has_preloads) return {RAYENV_CANCELLED, "the launcher has ended"};
  const auto load_limit = settings_.timeout * (has_preloads ? kTimeoutsForPreloads : 1);
  if (tmpl.state == State::kLoading && Clock::now() > tmpl.began + load_limit) {
    return error("the template is slow to load; later workers will be forked once it has loaded");
  }
  // The raylet kills the launcher first if the raylet's time-out is shorter than the agent assumes.
  if (Clock::now() <= since + settings_.timeout && !launcher_has_ended) return {};
  if (tmpl.state == State::kReady) count_failure(tmpl, "the fork was not ready in time");
  return error("the template is too slow");
}

bool Templates::is_ready(const ForkSpec& fork_spec) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_fitting(fork_spec);
  return tmpl && tmpl->state == State::kReady;
}

std::optional<std::string> Templates::blame(const ForkSpec& fork_spec) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_fitting(fork_spec);
  return tmpl && tmpl->state == State::kUnfit ? std::optional(tmpl->blamed) : std::nullopt;
}

void Templates::discard(const ForkSpec& fork_spec, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_fitting(fork_spec);
  if (tmpl && tmpl->waiting == 0) retire(*tmpl, reason);
}

void Templates::record_outcome(const Fork& fork, const Status& outcome) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_by_id(fork.template_id);
  if (!tmpl) return;
  if (!outcome.ok()) return count_failure(*tmpl, outcome.message());
  tmpl->failures = 0;
  parts_.tasks.post([this, tmpl] {
    sleep_for(kSpareDelay, stop_.get_token());
    const std::lock_guard later(mutex_);
    tmpl->order_spares(tmpl->waiting + 1);
  });
}

void Templates::expect_worker() {
  const std::lock_guard lock(mutex_);
  ++env_requests_;
  const auto latest = std::ranges::max_element(templates_, {}, &Template::last_used);
  if (latest == templates_.end() || (*latest)->spares.empty()) return;
  auto& [request, changed_path] = (*latest)->early_check;
  if (changed_path.valid() &&
      changed_path.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return;
  }
  const auto check = std::make_shared<std::packaged_task<std::optional<std::string>()>>(
      [sources = (*latest)->process.sources()] { return sources->first_change(false); });
  request = env_requests_;
  changed_path = check->get_future();
  parts_.tasks.post([check] { (*check)(); });
}

void Templates::on_loaded(const TemplateLoaded& message, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_by_id(message.template_id);
  if (!tmpl || tmpl->state != State::kLoading) return;
  tmpl->reads = {};
  for (const auto& pattern : message.variables_read) tmpl->reads.add(pattern);
  if (!tmpl->fork_spec.wrapper.empty()) tmpl->reads.add("*");
  tmpl->state = State::kReady;
  tmpl->preloaded = message.preloaded;
  tmpl->blamed = message.blamed;
  tmpl->note = tmpl->fork_spec.redact(message.limitation);
  tmpl->process.on_loaded(std::move(connection), message.sources);
  if (!message.hazard.empty()) return mark_unfit(*tmpl, message.hazard);
  const auto seconds = format_number(in_seconds(Clock::now() - tmpl->began), 2);
  log(Level::kInfo, "template " + tmpl->id + " is ready after " + seconds + " s" +
                        (tmpl->note.empty() ? "" : "; " + tmpl->note));
  check_size(*tmpl);  // Ends a template that is too large before it serves any worker.
  tmpl->order_spares(1);
  changed_.notify_all();
}

void Templates::on_fork(const ForkCreated& message, UniqueFd connection) {
  const auto& id = message.template_id;
  auto spare = Fork::receive(std::move(connection));
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_by_id(id);
  if (!tmpl || tmpl->state != State::kReady) return;
  tmpl->ordered -= std::min<size_t>(tmpl->ordered, 1);
  if (spare.ok()) {
    for (const auto& pattern : spare->reads) tmpl->reads.add(pattern);
    tmpl->names.insert(spare->names.begin(), spare->names.end());
    spare->template_id = id;
    tmpl->spares.push_back(std::move(*spare));
  } else {
    count_failure(*tmpl, spare.status().message());
  }
  changed_.notify_all();
}

std::vector<TemplateInfo> Templates::list() {
  const std::lock_guard lock(mutex_);
  std::vector<TemplateInfo> infos;
  for (const auto& each : templates_) {
    each->measure();
    if (each->state != State::kRetired) infos.push_back(each->info());
  }
  return infos;
}

Templates::TemplatePtr Templates::find_by_id(const std::string& id) const {
  const auto found = std::ranges::find(templates_, id, &Template::id);
  return found == templates_.end() ? nullptr : *found;
}

Templates::TemplatePtr Templates::find_fitting(const ForkSpec& fork_spec) const {
  TemplatePtr best;
  for (const auto& each : templates_) {
    const bool is_better = !best || (each->state == State::kReady && best->state != State::kReady);
    if (is_better && each->fits(fork_spec)) best = each;
  }
  return best;
}

Result<Templates::TemplatePtr> Templates::start(const ForkSpec& fork_spec) {
  RAYENV_TRY(check_room());
  const auto fresh = std::make_shared<Template>();
  // Guess the new template's reads from similar templates, so that a worker does not wait for a
  // template that will turn out not to fit.
  for (const auto& each : templates_) {
    if (each->fork_spec.template_key == fork_spec.template_key) fresh->reads.add(each->reads);
  }
  if (!fork_spec.wrapper.empty()) fresh->reads.add("*");
  if (!fork_spec.preloads.required.empty()) fresh->reads.add(kJobVariable);
  // The pid keeps the id distinct from the ids of a dead host's templates.
  fresh->number = ++last_id_;
  fresh->id = std::to_string(::getpid()) + "." + std::to_string(fresh->number);
  fresh->fork_spec = fork_spec;
  auto status = fresh->process.start(fresh->id, fork_spec, setup_);
  if (status.ok()) {
    const auto watch = parts_.watcher.when_readable(fresh->process.pidfd().get(),
                                                    [this, fresh] { on_exit(fresh); });
    fresh->watch = watch.value_or(0);
    status = watch.status();
  }
  templates_.push_back(fresh);
  if (!status.ok()) {
    fresh->process.reap();
    mark_unfit(*fresh, status.message());
  }
  if (!std::exchange(sweeping_, true)) parts_.tasks.post([this] { keep_sweeping(); });
  return fresh;
}

void Templates::count_failure(Template& tmpl, const std::string& cause) {
  if (++tmpl.failures >= kMostFailures) mark_unfit(tmpl, "its forks keep failing: " + cause);
}

void Templates::retire(Template& tmpl, const std::string& reason) {
  if (tmpl.is_live()) {
    log(Level::kInfo, "template " + tmpl.id + " ends: " + reason);
    tmpl.process.dismiss();
  }
  tmpl.state = State::kRetired;
  tmpl.note = reason;
  tmpl.size_bytes = 0;
  tmpl.spares.clear();
  changed_.notify_all();
}

void Templates::mark_unfit(Template& tmpl, const std::string& cause) {
  if (!tmpl.is_live()) return;
  retire(tmpl, "the template cannot be used");
  tmpl.state = State::kUnfit;
  tmpl.note = tmpl.fork_spec.redact(cause).substr(0, kLongestCause);
  tmpl.last_used = Clock::now();
  // A later job tries its preloads again, since its user may have fixed the cause.
  if (!tmpl.fork_spec.preloads.required.empty()) tmpl.reads.add(kJobVariable);
  log(Level::kWarning, "template " + tmpl.id + " serves no workers: " + tmpl.note);
}

void Templates::on_exit(const TemplatePtr& ended) {
  const std::lock_guard lock(mutex_);
  ended->process.reap();
  if (ended->state == State::kLoading) {
    mark_unfit(*ended, "the template ended while it loaded; raylet.err has its output");
  } else if (ended->state == State::kReady) {
    retire(*ended, "the template's process has died");
  }
}

void Templates::stop() {
  const std::lock_guard lock(mutex_);
  stop_.request_stop();
  for (const auto& each : templates_) {
    parts_.watcher.cancel(each->watch);
    each->process.reap();
    retire(*each, "the node is stopping");
  }
  templates_.clear();
}

}  // namespace rayenv::agent
