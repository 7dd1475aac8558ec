#include "agent/warm/templates.h"

#include <rayenv/quantity.hpp>

#include "agent/warm/env_dependencies.h"

namespace rayenv::agent {
namespace {

// The worker that has just registered needs the CPU more than the next one does.
constexpr auto kSpareDelay = std::chrono::milliseconds(30);
constexpr auto kLookEvery = std::chrono::milliseconds(100);
constexpr auto kSweepEvery = std::chrono::milliseconds(500);
constexpr int kMostFailures = 3;
constexpr size_t kLongestCause = 4096;

// An unfit template stays listed for the idle time, so that its workers do not each try again.
enum class State { kLoading, kReady, kUnfit, kRetired };

}  // namespace

struct Templates::Template {
  bool is_live() const { return state == State::kLoading || state == State::kReady; }

  bool fits(const ForkSpec& other) const {
    return state != State::kRetired && fork_spec.family == other.family &&
           std::ranges::none_of(differences(fork_spec.variables, other.variables),
                                [&](const auto& name) { return reads.has(name); });
  }

  // Orders forks until there are, or will be, this many spares.
  void stock(size_t count) {
    for (; state == State::kReady && spares.size() + ordered < count; ++ordered) {
      process.order_fork();
    }
  }

  std::string id;
  ForkSpec fork_spec;
  TemplateProcess process;
  uint64_t watch = 0;
  State state = State::kLoading;
  EnvDependencies reads;  // While it loads, a guess.
  std::deque<Fork> spares;
  size_t ordered = 0;
  size_t waiting = 0;    // Workers.
  int failures = 0;      // In a row.
  bool is_slow = false;  // A worker has given up waiting for it.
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
    auto source = fitting(fork_spec);
    if (!source) {
      if (std::exchange(started_one, true)) return error("its new template has already ended");
      RAYENV_ASSIGN(started, start(fork_spec));
      source = started;
    }
    if (source->state == State::kUnfit) return error("template " + source->id + " is unfit");
    if (source->spares.empty()) {
      RAYENV_TRY(await_change(lock, *source, deadline, launcher_pidfd));
      continue;
    }
    auto fork = std::move(source->spares.front());
    source->spares.pop_front();
    source->last_used = Clock::now();
    const auto sources = source->process.sources();
    lock.unlock();  // The sources may be on a slow network file system.
    const auto changed_path = sources->first_change();
    lock.lock();
    if (changed_path) retire(*source, fork_spec.redact(*changed_path) + " has changed");
    if (changed_path || fork.has_ended()) continue;
    fork.changed = differences(source->fork_spec.variables, fork_spec.variables);
    return fork;
  }
  return error("the node is stopping");
}

Status Templates::await_change(std::unique_lock<std::mutex>& lock, Template& source,
                               Clock::time_point deadline, const UniqueFd& launcher_pidfd) {
  const bool is_loading = source.state == State::kLoading;
  // The raylet has killed the launcher if its time-out is shorter than the agent knows.
  if (Clock::now() > deadline || ends_within(launcher_pidfd, {}) ||
      (is_loading && source.is_slow)) {
    if (is_loading && !std::exchange(source.is_slow, true)) {
      tell(source, "the template is taking long to load; later workers will use it once it has");
    }
    if (!is_loading) count_failure(source, "it came too late");
    return error("its template is too slow");
  }
  source.stock(++source.waiting);
  changed_.wait_for(lock, kLookEvery);
  --source.waiting;
  return {};
}

void Templates::settle(const Fork& fork, const Status& outcome) {
  const std::lock_guard lock(mutex_);
  const auto source = with_id(fork.template_id);
  if (!source) return;
  if (!outcome.ok()) return count_failure(*source, outcome.message());
  source->failures = 0;
  tasks_.post([this, source] {
    sleep_for(kSpareDelay, stop_.get_token());
    const std::lock_guard later(mutex_);
    source->stock(source->waiting + 1);
  });
}

void Templates::on_loaded(const TemplateLoaded& message, UniqueFd connection) {
  const std::lock_guard lock(mutex_);
  const auto source = with_id(message.template_id);
  if (!source || source->state != State::kLoading) return;
  source->reads = {};
  for (const auto& pattern : message.variables_read) source->reads.add(pattern);
  if (!source->fork_spec.wrapper.empty()) source->reads.add("*");
  source->state = State::kReady;
  source->process.on_loaded(std::move(connection), message.sources);
  if (!message.hazard.empty()) return give_up(*source, message.hazard);
  const std::chrono::duration<double> time = Clock::now() - source->began;
  log(Level::kInfo,
      "template " + source->id + " is ready after " + format_number(time.count(), 2) + " s");
  sweep();  // One that is too large serves no worker.
  changed_.notify_all();
}

void Templates::on_fork(const ForkCreated& message, UniqueFd connection) {
  const auto& id = message.template_id;
  auto spare = Fork::receive(std::move(connection));
  const std::lock_guard lock(mutex_);
  const auto source = with_id(id);
  if (!source || source->state != State::kReady) return;
  source->ordered -= std::min<size_t>(source->ordered, 1);
  if (spare.ok()) {
    for (const auto& pattern : spare->reads) source->reads.add(pattern);
    spare->template_id = id;
    source->spares.push_back(std::move(*spare));
  } else {
    count_failure(*source, spare.status().message());
  }
  changed_.notify_all();
}

Templates::TemplatePtr Templates::with_id(const std::string& id) const {
  const auto found = std::ranges::find(templates_, id, &Template::id);
  return found == templates_.end() ? nullptr : *found;
}

Templates::TemplatePtr Templates::fitting(const ForkSpec& fork_spec) const {
  TemplatePtr best;
  for (const auto& each : templates_) {
    if ((!best || each->state == State::kReady) && each->fits(fork_spec)) best = each;
  }
  return best;
}

Result<Templates::TemplatePtr> Templates::start(const ForkSpec& fork_spec) {
  const auto fresh = std::make_shared<Template>();
  // So that a worker does not wait for a template that will turn out not to fit it.
  for (const auto& each : templates_) {
    if (each->fork_spec.family == fork_spec.family) fresh->reads.add(each->reads);
  }
  if (!fork_spec.wrapper.empty()) fresh->reads.add("*");
  if (!make_room()) return error("every template is busy, and there is no room for another");
  fresh->id = std::to_string(::getpid()) + "." + std::to_string(++last_id_);  // Not a dead host's.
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
    give_up(*fresh, status.message());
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
  if (oldest) retire(*oldest, "the node has as many as warm_start.max_templates");
  return oldest != nullptr;
}

void Templates::count_failure(Template& source, const std::string& cause) {
  if (++source.failures >= kMostFailures) give_up(source, "its forks keep failing: " + cause);
}

void Templates::retire(Template& source, const std::string& reason) {
  if (source.is_live()) {
    log(Level::kInfo, "template " + source.id + " ends: " + reason);
    source.process.dismiss();
  }
  source.state = State::kRetired;
  source.spares.clear();
  changed_.notify_all();
}

void Templates::give_up(Template& source, const std::string& cause) {
  if (!source.is_live()) return;
  const auto shown = source.fork_spec.redact(cause).substr(0, kLongestCause);
  retire(source, "it is unfit");
  source.state = State::kUnfit;
  source.last_used = Clock::now();
  tell(source, shown);
}

void Templates::tell(const Template& source, const std::string& cause) const {
  const auto& fork_spec = source.fork_spec;
  log(Level::kWarning, "the workers of template " + source.id + " start plainly: " + cause);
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
    give_up(*ended, "the template ended while it loaded; raylet.err has its output");
  } else if (ended->state == State::kReady) {
    retire(*ended, "its process has died");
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
      retire(*each, "it is idle");
    }
    const auto size = each->is_live() ? each->process.resident_bytes() : 0;
    if (size > settings_.max_memory_bytes) {
      give_up(*each, "the template takes more memory than the node's warm_start.max_memory, " +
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
