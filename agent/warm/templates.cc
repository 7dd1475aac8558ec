#include "agent/warm/templates.h"

#include <rayenv/quantity.hpp>

#include "agent/warm/env_dependencies.h"

namespace rayenv::agent {
namespace {

// The next spare fork is delayed, since the worker that has just registered needs the CPU more.
constexpr auto kSpareDelay = std::chrono::milliseconds(30);
constexpr auto kLauncherPollInterval = std::chrono::milliseconds(100);
constexpr auto kSweepEvery = std::chrono::milliseconds(500);
constexpr int kMostFailures = 3;
constexpr size_t kLongestCause = 4096;

// An unfit template must not be forked. It stays listed for the idle time, so that its
// workers do not each start a new template.
enum class State { kLoading, kReady, kUnfit, kRetired };

}  // namespace

struct Templates::Template {
  bool is_live() const { return state == State::kLoading || state == State::kReady; }

  bool fits(const ForkSpec& other) const {
    if (state == State::kRetired || fork_spec.template_key != other.template_key) return false;
    return std::ranges::none_of(differences(fork_spec.variables, other.variables),
                                [&](const auto& name) { return reads.has(name); }) &&
           can_move_to_projects_of(other);
  }

  bool can_move_to_projects_of(const ForkSpec& other) const {
    if (fork_spec.projects == other.projects && fork_spec.cwd == other.cwd) return true;
    const auto matters = [&](const auto& folder) { return supplies_any(folder, modules); };
    // An empty `cwd` is the raylet's folder, to which a fork cannot return.
    return state != State::kUnfit && !reads.has(kProjectsVariable) &&
           (fork_spec.cwd.empty() || !other.cwd.empty()) &&
           std::ranges::none_of(fork_spec.projects, matters) &&
           std::ranges::none_of(other.projects, matters);
  }

  // Requests forks until `count` spare forks exist or have been requested.
  void order_spares(size_t count) {
    for (; state == State::kReady && spares.size() + ordered < count; ++ordered) {
      process.order_fork();
    }
  }

  std::string id;
  ForkSpec fork_spec;
  TemplateProcess process;
  uint64_t watch = 0;
  State state = State::kLoading;
  EnvDependencies reads;  // The variables that the template read. A guess while it loads.
  ModuleNames modules;    // See ForkWaiting. Empty until the first fork is ready.
  std::deque<Fork> spares;
  size_t ordered = 0;
  size_t waiting = 0;    // The number of workers waiting for a fork.
  int failures = 0;      // Consecutive failed forks.
  bool is_slow = false;  // A worker has stopped waiting for the template to load.
  Clock::time_point began = Clock::now();
  Clock::time_point last_used = Clock::now();
};

Templates::Templates(WarmSettings settings, TemplateSetup setup, Tasks& tasks, Watcher& watcher,
                     Notifier notifier)
    : settings_(settings),
      setup_(std::move(setup)),
      tasks_(tasks),
      watcher_(watcher),
      notifier_(std::move(notifier)) {}

Result<Fork> Templates::take(const ForkSpec& fork_spec, const UniqueFd& launcher_pidfd) {
  const auto deadline = Clock::now() + settings_.timeout;
  std::unique_lock lock(mutex_);
  for (bool started_one = false; !stop_.stop_requested();) {
    auto tmpl = find_fitting(fork_spec);
    if (!tmpl) {
      if (std::exchange(started_one, true)) return error("the new template has already ended");
      RAYENV_ASSIGN(started, start(fork_spec));
      tmpl = started;
    }
    if (tmpl->state == State::kUnfit) return error("template " + tmpl->id + " cannot be used");
    if (tmpl->spares.empty()) {
      RAYENV_TRY(await_change(lock, *tmpl, deadline, launcher_pidfd));
      continue;
    }
    auto fork = std::move(tmpl->spares.front());
    tmpl->spares.pop_front();
    tmpl->last_used = Clock::now();
    const auto sources = tmpl->process.sources();
    lock.unlock();  // The sources may be on a slow network file system.
    const auto changed_path = sources->first_change();
    lock.lock();
    if (changed_path) retire(*tmpl, fork_spec.redact(*changed_path) + " has changed");
    if (changed_path || fork.has_ended()) continue;
    fork.changed = differences(tmpl->fork_spec.variables, fork_spec.variables);
    return fork;
  }
  return error("the node is stopping");
}

Status Templates::await_change(std::unique_lock<std::mutex>& lock, Template& tmpl,
                               Clock::time_point deadline, const UniqueFd& launcher_pidfd) {
  const bool is_loading = tmpl.state == State::kLoading;
  // The raylet kills the launcher first if the raylet's time-out is shorter than the agent assumes.
  if (Clock::now() > deadline || ends_within(launcher_pidfd, {}) || (is_loading && tmpl.is_slow)) {
    if (is_loading && !std::exchange(tmpl.is_slow, true)) {
      report_plain_starts(
          tmpl, "the template is slow to load; later workers will be forked once it has loaded");
    }
    if (!is_loading) count_failure(tmpl, "the fork was not ready in time");
    return error("the template is too slow");
  }
  tmpl.order_spares(++tmpl.waiting);
  changed_.wait_for(lock, kLauncherPollInterval);
  --tmpl.waiting;
  return {};
}

void Templates::record_outcome(const Fork& fork, const Status& outcome) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_by_id(fork.template_id);
  if (!tmpl) return;
  if (!outcome.ok()) return count_failure(*tmpl, outcome.message());
  tmpl->failures = 0;
  tasks_.post([this, tmpl] {
    sleep_for(kSpareDelay, stop_.get_token());
    const std::lock_guard later(mutex_);
    tmpl->order_spares(tmpl->waiting + 1);
  });
}

void Templates::on_loaded(const TemplateLoaded& message, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  const auto tmpl = find_by_id(message.template_id);
  if (!tmpl || tmpl->state != State::kLoading) return;
  tmpl->reads = {};
  for (const auto& pattern : message.variables_read) tmpl->reads.add(pattern);
  if (!tmpl->fork_spec.wrapper.empty()) tmpl->reads.add("*");
  tmpl->state = State::kReady;
  tmpl->process.on_loaded(std::move(connection), message.sources);
  if (!message.hazard.empty()) return mark_unfit(*tmpl, message.hazard);
  const auto seconds = format_number(in_seconds(Clock::now() - tmpl->began), 2);
  log(Level::kInfo, "template " + tmpl->id + " is ready after " + seconds + " s");
  sweep();  // Ends a template that is too large before it serves any worker.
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
    tmpl->modules.insert(spare->modules.begin(), spare->modules.end());
    spare->template_id = id;
    tmpl->spares.push_back(std::move(*spare));
  } else {
    count_failure(*tmpl, spare.status().message());
  }
  changed_.notify_all();
}

Templates::TemplatePtr Templates::find_by_id(const std::string& id) const {
  const auto found = std::ranges::find(templates_, id, &Template::id);
  return found == templates_.end() ? nullptr : *found;
}

Templates::TemplatePtr Templates::find_fitting(const ForkSpec& fork_spec) const {
  TemplatePtr best;
  for (const auto& each : templates_) {
    if ((!best || each->state == State::kReady) && each->fits(fork_spec)) best = each;
  }
  return best;
}

Result<Templates::TemplatePtr> Templates::start(const ForkSpec& fork_spec) {
  const auto fresh = std::make_shared<Template>();
  // Guess the new template's reads from similar templates, so that a worker does not wait for a
  // template that will turn out not to fit.
  for (const auto& each : templates_) {
    if (each->fork_spec.template_key == fork_spec.template_key) fresh->reads.add(each->reads);
  }
  if (!fork_spec.wrapper.empty()) fresh->reads.add("*");
  if (!make_room()) return error("every template is busy, and there is no room for another");
  // The pid keeps the id distinct from the ids of a dead host's templates.
  fresh->id = std::to_string(::getpid()) + "." + std::to_string(++last_id_);
  fresh->fork_spec = fork_spec;
  auto status = fresh->process.start(fresh->id, fork_spec, setup_);
  if (status.ok()) {
    const auto watch =
        watcher_.when_readable(fresh->process.pidfd().get(), [this, fresh] { on_exit(fresh); });
    fresh->watch = watch.value_or(0);
    status = watch.status();
  }
  templates_.push_back(fresh);
  if (!status.ok()) {
    fresh->process.reap();
    mark_unfit(*fresh, status.message());
  }
  if (!std::exchange(sweeping_, true)) tasks_.post([this] { keep_sweeping(); });
  return fresh;
}

bool Templates::make_room() {
  size_t live = 0;
  TemplatePtr oldest;
  for (const auto& each : templates_) {
    if (!each->is_live()) continue;
    ++live;
    if (each->waiting == 0 && (!oldest || each->last_used < oldest->last_used)) oldest = each;
  }
  if (live < settings_.max_templates) return true;
  if (oldest) retire(*oldest, "the node has reached warm_start.max_templates");
  return oldest != nullptr;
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
  tmpl.spares.clear();
  changed_.notify_all();
}

void Templates::mark_unfit(Template& tmpl, const std::string& cause) {
  if (!tmpl.is_live()) return;
  const auto shown = tmpl.fork_spec.redact(cause).substr(0, kLongestCause);
  retire(tmpl, "the template cannot be used");
  tmpl.state = State::kUnfit;
  tmpl.last_used = Clock::now();
  report_plain_starts(tmpl, shown);
}

void Templates::report_plain_starts(const Template& tmpl, const std::string& cause) const {
  const auto& fork_spec = tmpl.fork_spec;
  log(Level::kWarning, "the workers of template " + tmpl.id + " start plainly: " + cause);
  if (fork_spec.preload.empty()) return;
  const auto* advice =
      cause.find("ModuleNotFoundError") != std::string::npos
          ? "a preload must be installed, or in the env's working_dir, py_modules or PYTHONPATH"
          : "preload only the libraries that this module imports, and not the module itself";
  notifier_(fork_spec.job_id,
            to_utf8(error("the workers that preload " + join(fork_spec.preload, ", ") +
                          " start plainly, and so more slowly: " + cause)
                        .hint(advice)
                        .message()));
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

void Templates::keep_sweeping() {
  while (sleep_for(kSweepEvery, stop_.get_token())) {
    const std::lock_guard lock(mutex_);
    sweep();
    sweeping_ = !templates_.empty();
    if (!sweeping_) return;
  }
}

void Templates::sweep() {
  std::ranges::sort(templates_, std::greater(), &Template::last_used);
  uint64_t total = 0;
  for (const auto& each : templates_) {
    if (each->waiting == 0 && Clock::now() > each->last_used + settings_.idle_time) {
      retire(*each, "the template is idle");
    }
    const auto size = each->is_live() ? each->process.resident_bytes() : 0;
    if (size > settings_.max_memory_bytes) {
      mark_unfit(*each, "the template takes more memory than the node's warm_start.max_memory, " +
                            format_size(settings_.max_memory_bytes));
    } else if (total + size > settings_.max_memory_bytes) {
      retire(*each, "together the templates take more than warm_start.max_memory");
    } else {
      total += size;
    }
  }
  std::erase_if(templates_, [](const TemplatePtr& each) {
    return each->state == State::kRetired && !each->process.is_running();
  });
}

void Templates::stop() {
  const std::lock_guard lock(mutex_);
  stop_.request_stop();
  for (const auto& each : templates_) {
    watcher_.cancel(each->watch);
    each->process.reap();
    retire(*each, "the node is stopping");
  }
  templates_.clear();
}

}  // namespace rayenv::agent
