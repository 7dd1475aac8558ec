#include "agent/store/layout.h"

#include <boost/algorithm/hex.hpp>
#include <random>
#include <rayenv/value.hpp>
#include <set>

#include "agent/base/digest.h"
#include "agent/base/folders.h"
#include "agent/base/log.h"
#include "agent/store/dotenv.h"

namespace rayenv::agent {

constexpr int kFormat = 1;
constexpr size_t kCopyNameSize = 8;

std::optional<Record> KeyFolder::read_record() const {
  const auto json = Json::parse(read_file(record_file()).value_or(""), nullptr, false);
  const Value fields(json, "");
  const auto text = [&](const char* name) { return fields[name].string().value_or(""); };
  Record record{text("copy"), text("version"), text("label"), {}};
  record.is_prepared = fields["prepared"].json() != false;
  if (fields["format"].json() != kFormat || record.copy.size() != kCopyNameSize ||
      record.copy.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return std::nullopt;
  }
  try {
    if (fields["key"].present()) record.key = boost::algorithm::unhex(text("key"));
  } catch (const boost::algorithm::hex_decode_error&) {
    return std::nullopt;
  }
  return record;
}

Status KeyFolder::write_record(const Record& record) const {
  Json json{{"format", kFormat},
            {"copy", record.copy},
            {"version", record.version},
            {"label", record.label},
            {"prepared", record.is_prepared}};
  if (record.key) json["key"] = boost::algorithm::hex(*record.key);
  return replace_file(record_file(), to_json_text(json) + "\n");
}

void KeyFolder::mark_used() const {
  // Set the time explicitly. The kernel's file clock advances only every few milliseconds, which
  // would give several keys the same time.
  std::error_code ignored;
  fs::last_write_time(record_file(), fs::file_time_type::clock::now(), ignored);
}

void KeyFolder::retire() const { ::unlink(record_file().c_str()); }

bool KeyFolder::is_held(const std::string& copy) const {
  return ::access(hold_file(copy).c_str(), F_OK) == 0 && !FileLock::take_if_unused(hold_file(copy));
}

void KeyFolder::tidy() const {
  const auto record = read_record();
  const auto files = list_folder(path_);
  // The names of a copy's folder, manifest, hold file and use marks all start with the copy's name.
  const auto copy_of = [](const fs::path& file) {
    return file.filename().native().substr(0, kCopyNameSize);
  };
  std::set<std::string> kept;
  if (record) kept = {copy_of(record_file()), record->copy};
  for (const auto& file : files) {
    if (file.extension() == ".hold" && is_held(copy_of(file))) kept.insert(copy_of(file));
  }
  if (!kept.empty()) kept.insert(kDotenv);
  for (const auto& file : files) {
    if (kept.contains(copy_of(file)) || file == lock_file()) continue;
    // The next sweep retries any file that cannot be removed now.
    if (const auto status = remove_tree(file); !status.ok()) log(Level::kWarning, status.message());
  }
  if (!kept.empty()) return;
  ::unlink(lock_file().c_str());
  ::rmdir(path_.c_str());
}

std::string new_copy_name() {
  std::random_device random;
  return digest(std::to_string(random())).substr(0, kCopyNameSize);
}

}  // namespace rayenv::agent
