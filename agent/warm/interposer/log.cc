#include "agent/warm/interposer/log.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

namespace rayenv::interposer {
namespace {

// Records, each between two NULs. Pages that are never written take no memory.
std::array<char, 4 << 20> records;
std::atomic<size_t> records_end{1};
std::atomic<size_t> collected_end{1};
std::atomic<bool> is_logging{true};

}  // namespace

void log_record(std::string_view prefix, std::string_view text) {
  if (!is_logging.load(std::memory_order_relaxed) || text.size() >= PATH_MAX) return;
  std::array<char, PATH_MAX + 64> record;
  const size_t size = prefix.size() + text.size() + 1;
  record[0] = record[size] = '\0';
  std::memcpy(&record[1], prefix.data(), prefix.size());
  std::memcpy(&record[1 + prefix.size()], text.data(), text.size());

  const size_t first = collected_end - 1;
  const size_t last = records_end;
  if (last > records.size()) return;
  if (::memmem(&records[first], last - first, record.data(), size + 1) != nullptr) return;
  const size_t place = records_end.fetch_add(size);
  if (place + size <= records.size()) std::memcpy(&records[place], &record[1], size);
}

// Returns the records since the last call, each ended by NUL, or null if the log has overflowed.
extern "C" const char* rayenv_collect_records(size_t* size) {
  const size_t last = records_end;
  if (last > records.size()) return nullptr;
  const size_t first = collected_end.exchange(last);
  *size = last - first;
  return records.data() + first;
}

extern "C" void rayenv_stop_logging() { is_logging = false; }

}  // namespace rayenv::interposer
