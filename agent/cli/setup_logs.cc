#include "agent/cli/setup_logs.h"

#include "agent/base/folders.h"
#include "agent/base/log.h"

namespace rayenv::agent {
namespace {

constexpr size_t kTimeWidth = 23;
constexpr std::string_view kAgentLog = "runtime_env_agent.log";  // Logs setups that have no job.

// Splits log text into messages. A message may have several lines.
Strings messages_in(const std::string& text) {
  Strings messages;
  for (auto& line : split(text, '\n')) {
    const bool is_first = line.size() > kTimeWidth && line[4] == '-' && line[kTimeWidth] == '\t';
    if (is_first) {
      messages.push_back(std::move(line));
    } else if (!messages.empty()) {
      messages.back() += "\n" + line;
    }
  }
  return messages;
}

std::string env_of(const std::string& message) {
  const auto head = message.substr(0, message.find(" -- "));
  const auto open = head.find('[');
  return open == std::string::npos ? "" : head.substr(open + 1, head.find(']') - open - 1);
}

}  // namespace

// Returns the complete lines that were added to the file since the last call.
std::string SetupLogs::read_new_lines(const fs::path& path, File& file) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info {};
  if (!fd || ::fstat(fd.get(), &info) != 0) return "";
  const bool was_rotated = std::exchange(file.inode, info.st_ino) != info.st_ino;
  if (was_rotated || info.st_size < file.offset) file.offset = 0;
  std::string text(static_cast<size_t>(info.st_size - file.offset), '\0');
  text.resize(static_cast<size_t>(
      std::max<ssize_t>(::pread(fd.get(), text.data(), text.size(), file.offset), 0)));
  text.resize(text.rfind('\n') + 1);
  file.offset += static_cast<off_t>(text.size());
  return text;
}

Strings SetupLogs::read() {
  Strings fresh;
  for (const auto& path : list_folder(folder_)) {
    const std::string name = path.filename();
    if (name != kAgentLog && !(name.starts_with(kSetupLogPrefix) && name.ends_with(".log")))
      continue;
    const bool is_job_log = name == std::string(kSetupLogPrefix) + id_ + ".log";
    auto& file = files_[path];
    for (auto& message : messages_in(read_new_lines(path, file))) {
      const auto env = env_of(message);
      if (!is_job_log && (env.empty() || !env.starts_with(short_id(id_)))) continue;
      const auto hash = std::hash<std::string>()(message);
      if (++file.seen[hash] <= returned_counts_[hash]) continue;
      ++returned_counts_[hash];
      fresh.push_back(std::move(message));
    }
  }
  std::ranges::stable_sort(fresh, {}, [](const auto& text) { return text.substr(0, kTimeWidth); });
  return fresh;
}

}  // namespace rayenv::agent
