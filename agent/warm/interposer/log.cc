#include "agent/warm/interposer/log.h"

#include <array>
#include <atomic>
#include <climits>
#include <cstring>

namespace rayenv::interposer {
namespace {

// Records, each between two NULs. Pages that are never written take no memory.
std::array<char, 16 << 20> records;
std::atomic<size_t> records_end{1};
std::atomic<size_t> collected_end{1};
std::atomic<bool> is_logging{true};
// The hashes of recent records, each added to the `collected_end` of its time.
std::array<std::atomic<uint64_t>, 4096> recent;

uint64_t fnv1a(std::string_view text, uint64_t hash = 0xcbf29ce484222325) {
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace

void log_record(std::string_view prefix, std::string_view text) {
  if (!is_logging.load(std::memory_order_relaxed) || text.size() >= PATH_MAX) return;
  const auto hash = fnv1a(text, fnv1a(prefix)) + collected_end;
  if (recent[(hash >> 32) % recent.size()].exchange(hash) == hash) return;
  const size_t size = prefix.size() + text.size() + 1;
  const size_t place = records_end.fetch_add(size);
  if (place + size > records.size()) return;
  std::memcpy(&records[place], prefix.data(), prefix.size());
  std::memcpy(&records[place + prefix.size()], text.data(), text.size());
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
