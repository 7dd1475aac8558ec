#include "agent/store/store.h"

#include "agent/base/digest.h"
#include "agent/base/folders.h"
#include "agent/observe/metrics.h"
#include "agent/store/manifest.h"
#include "agent/store/use_marks.h"

namespace rayenv::agent {

// A sweep reads the whole store. The pause after each sweep is this many times as long as the
// sweep, which limits sweeping to a tenth of one core.
constexpr int kPauseFactor = 9;
constexpr auto kMaxMeasurementAge = std::chrono::minutes(5);
constexpr auto kLastSweepTimeout = std::chrono::seconds(2);

struct Store::Hold {
  Hold(Store& owner, const fs::path& file, FileLock held, std::optional<KeyFolder> folder)
      : store(owner),
        lock(std::move(held)),
        key(std::move(folder)),
        copy(file.stem()),
        mark(set_use_mark(file, number)) {
    if (store.supervisor_ != nullptr) store.supervisor_->save(saved_key, "", lock->fd());
    const std::lock_guard guard(store.mutex_);
    store.held_files_[number] = file;
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  ~Hold() {
    const auto record = key ? key->read_record() : std::nullopt;
    const bool is_current = record && record->copy == copy;
    if (is_current) key->mark_used();
    lock.reset();
    if (store.supervisor_ != nullptr) store.supervisor_->drop(saved_key);
    std::unique_lock guard(store.mutex_);
    store.held_files_.erase(number);
    ::unlink(mark.c_str());
    // Sweep if a shelf may have grown, or if an outdated copy can now be removed.
    const bool needs_sweep = !is_current || store.over_size_ || store.sweeping_;
    guard.unlock();
    if (needs_sweep) store.sweep();
  }

  Store& store;
  std::optional<FileLock> lock;
  const std::optional<KeyFolder> key;
  const std::string copy;
  const uint64_t number = ++store.last_hold_;
  const fs::path mark;
  const std::string saved_key =
      kSavedHolds + std::to_string(::getpid()) + "-" + std::to_string(number);
};

Store::Lease::Lease(Store& store, KeyFolder key) : store_(store), key_(std::move(key)) {}

Store::Lease::~Lease() {
  if (build_lock_) {
    hold_ = nullptr;
    key_.tidy();
  }
  const std::lock_guard lock(store_.mutex_);
  const auto [first, last] = store_.leases_.equal_range(key_.path());
  const auto own = std::find_if(first, last, [&](const auto& item) { return item.second == this; });
  if (own != last) store_.leases_.erase(own);
}

Status Store::Lease::take(Record record) {
  RAYENV_ASSIGN(hold, store_.hold(key_.hold_file(record.copy), key_));
  hold_ = hold;
  record_ = std::move(record);
  return {};
}

void Store::Lease::mark_ready() {
  key_.mark_used();
  {
    const std::lock_guard lock(store_.mutex_);
    store_.leases_.emplace(key_.path(), this);
    store_.handed_out_.insert(path());
  }
  build_lock_.reset();
}

Status Store::Lease::publish() {
  if (ready()) return {};
  RAYENV_TRY(write_manifest(path(), key_.manifest(record_.copy)));
  RAYENV_TRY(key_.write_record(record_));
  mark_ready();
  store_.hasher_.add(path(), key_.manifest(record_.copy));
  store_.make_room();
  return {};
}

Status Store::Lease::keep_previous() {
  if (!previous_) return error("there is no earlier copy");
  const bool is_new_version = previous_->version != record_.version;
  previous_->version = record_.version;
  RAYENV_TRY(take(*previous_));
  if (is_new_version) RAYENV_TRY(key_.write_record(record_));
  key_.tidy();
  mark_ready();
  return {};
}

void Store::Lease::retire_previous() {
  key_.retire();
  previous_.reset();
}

void Store::Lease::withdraw() {
  const auto lock = FileLock::take_if_free(key_.lock_file());
  if (!lock || key_.read_record().value_or(Record()).copy != record_.copy) return;
  key_.retire();
  std::unique_lock guard(store_.mutex_);
  auto hold = std::move(hold_);
  guard.unlock();
  hold = nullptr;
  key_.tidy();
}

Store::Store(fs::path root, StoreSizes sizes, Tasks& tasks, EvictHook before_eviction,
             SupervisorLink* supervisor)
    : root_(std::move(root)),
      sizes_(std::move(sizes)),
      tasks_(tasks),
      before_eviction_(std::move(before_eviction)),
      supervisor_(supervisor),
      mark_refresher_([this](const std::stop_token& stop) { keep_marks_fresh(stop); }) {}

KeyFolder Store::folder_of(const Request& request) const {
  // An entry may embed its own path, so the hash includes the store's path. The same store at
  // another path has different key folders.
  return KeyFolder(root_ / request.owner /
                   digest(root_.native() + '\0' + request.realm + '\0' + request.key));
}

std::unique_ptr<Store::Lease> Store::open_used(Request request) {
  const auto key = folder_of(request);
  const auto record = key.read_record();
  std::unique_lock lock(mutex_);
  if (!record || !handed_out_.contains(key.content(record->copy))) return nullptr;
  lock.unlock();
  request.version = record->version;
  request.may_build = false;
  auto lease = open(request, stop_.get_token());
  return lease.ok() ? std::move(*lease) : nullptr;
}

Result<std::unique_ptr<Store::Lease>> Store::open(const Request& request,
                                                  const std::stop_token& stop) {
  const auto key = folder_of(request);
  const Status missing(RAYENV_NOT_FOUND, "the store has no such entry");
  auto lease = std::make_unique<Lease>(*this, key);
  if (share_held_copy(*lease, request)) return lease;
  if (!request.may_build && ::access(key.path().c_str(), F_OK) != 0) return missing;
  RAYENV_TRY(make_private_folder(root_));
  RAYENV_ASSIGN(exclusive_lock, FileLock::take(key.lock_file(), FileLock::Kind::kExclusive, stop));
  if (share_held_copy(*lease, request)) return lease;
  lease->build_lock_ = std::move(exclusive_lock);

  auto record = key.read_record();
  if (record) {
    RAYENV_TRY(lease->take(*record));
    if (const auto intact = check_copy(key, record->copy, request.must_be_unchanged);
        !intact.ok()) {
      if (request.on_damage) request.on_damage(intact.message());
      // Do not retire the copy in a mere lookup. The writes may come from the jobs of a running
      // cluster, which must still find their files.
      if (!request.may_build) return missing;
      key.retire();
      record.reset();
    }
  }
  if (record && record->version == request.version && !request.reuse_only_if_held) {
    metrics::count_store_request(true);
    lease->mark_ready();
    return lease;
  }
  if (!request.may_build) return missing;
  metrics::count_store_request(false);
  lease->previous_ = record;
  // Hold the copy before creating its folder, so that no other machine removes the unfinished build
  // as a leftover.
  RAYENV_TRY(
      lease->take({new_copy_name(), request.version, request.label, {}, request.is_prepared}));
  if (request.has_evict_hook) lease->record_.key = request.key;
  RAYENV_TRY(make_private_folder(lease->path()));
  return lease;
}

Status Store::check_copy(const KeyFolder& key, const std::string& copy, bool even_if_checked) {
  // An eviction removes the record before it looks for holders, and the caller already holds the
  // copy. So if the record is still there, no machine will remove the copy.
  if (key.read_record().value_or(Record()).copy != copy) return error("another machine evicted it");
  std::unique_lock lock(mutex_);
  const bool was_checked = !even_if_checked && handed_out_.contains(key.content(copy));
  lock.unlock();
  if (was_checked && ::access(key.content(copy).c_str(), F_OK) == 0) return {};
  return check_manifest(key.content(copy), key.manifest(copy), Check::kQuick);
}

Result<std::unique_ptr<Store::Lease>> Store::reopen(const fs::path& copy,
                                                    const std::string& version) {
  auto lease = std::make_unique<Lease>(*this, KeyFolder(copy.parent_path()));
  RAYENV_TRY(lease->take({copy.filename(), version, "", {}}));
  lease->mark_ready();
  return lease;
}

void Store::keep_marks_fresh(const std::stop_token& stop) {
  while (sleep_for(kRefreshMarksEvery, stop)) {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, file] : held_files_) set_use_mark(file, number);
  }
}

bool Store::share_held_copy(Lease& lease, const Request& request) {
  if (request.must_be_unchanged) return false;
  const std::lock_guard lock(mutex_);
  const auto [first, last] = leases_.equal_range(lease.key_.path());
  const auto own = std::find_if(first, last, [&](const auto& item) {
    return item.second->hold_ && item.second->record_.version == request.version;
  });
  if (own == last) return false;
  lease.record_ = own->second->record_;
  lease.hold_ = own->second->hold_;
  leases_.emplace(lease.key_.path(), &lease);
  metrics::count_store_request(true);
  return true;
}

Result<std::shared_ptr<Store::Hold>> Store::hold(const fs::path& file,
                                                 std::optional<KeyFolder> key) {
  RAYENV_ASSIGN(lock, FileLock::take(file, FileLock::Kind::kShared, stop_.get_token()));
  return std::make_shared<Hold>(*this, file, std::move(lock), std::move(key));
}

Result<Store::Shelf> Store::open_shelf(const std::string& owner) {
  RAYENV_TRY(make_private_folder(root_));
  RAYENV_ASSIGN(held, hold(root_ / owner / kShelfLock, std::nullopt));
  RAYENV_TRY(make_private_folder(root_ / owner / kShelf));
  return Shelf{root_ / owner / kShelf, held};
}

void Store::sweep() {
  const std::lock_guard lock(mutex_);
  sweep_due_ = true;
  if (!stop_.stop_requested() && !std::exchange(sweeping_, true)) {
    tasks_.post([this] { keep_sweeping(); });
  }
}

void Store::make_room() {
  std::unique_lock lock(mutex_);
  uint64_t total = 0;
  uint64_t largest = 0;
  for (const auto& [path, bytes] : measured_) {
    total += bytes;
    largest = std::max(largest, bytes);
  }
  lock.unlock();
  // Leave a margin, because the newest entries may not have been measured yet.
  if (total + 3 * largest > sizes_.shared_bytes) sweep_now();
  sweep();
}

void Store::sweep_now() {
  const std::lock_guard one_at_a_time(sweep_mutex_);
  std::unique_lock lock(mutex_);
  const bool are_fresh = Clock::now() - measured_at_ < kMaxMeasurementAge;
  const auto known = are_fresh ? measured_ : SizesByPath();
  lock.unlock();
  auto swept = sweep_store(root_, sizes_, before_eviction_, stop_.get_token(), known);
  lock.lock();
  measured_ = std::move(swept.sizes);
  if (!are_fresh) measured_at_ = Clock::now();
  over_size_ = swept.still_over;
  std::erase_if(handed_out_, [&](const auto& copy) {
    return !measured_.contains(copy) && ::access(copy.c_str(), F_OK) != 0;
  });
}

void Store::keep_sweeping() {
  std::unique_lock lock(mutex_);
  while (std::exchange(sweep_due_, false) && !stop_.stop_requested()) {
    lock.unlock();
    const auto start = Clock::now();
    sweep_now();
    sleep_for(std::chrono::ceil<std::chrono::milliseconds>((Clock::now() - start) * kPauseFactor),
              skip_pause_.get_token());
    lock.lock();
  }
  sweeping_ = false;
  swept_.notify_all();
}

std::map<fs::path, uint64_t> Store::measured_sizes() {
  std::unique_lock lock(mutex_);
  auto sizes = measured_;
  const bool is_old = !sweeping_ && Clock::now() - measured_at_ > kMaxMeasurementAge;
  lock.unlock();
  if (is_old) sweep();
  return sizes;
}

void Store::stop() {
  skip_pause_.request_stop();
  std::unique_lock lock(mutex_);
  swept_.wait_for(lock, kLastSweepTimeout, [this] { return !sweeping_; });
  stop_.request_stop();
  lock.unlock();
  hasher_.finish();
  const std::lock_guard guard(number_mutex_);
  number_hold_ = nullptr;
}

}  // namespace rayenv::agent
