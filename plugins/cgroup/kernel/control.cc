#include "kernel/control.h"

#include <sys/stat.h>

#include <charconv>
#include <csignal>

namespace rayenv::cgroup {

Status write_control(const fs::path& file, const std::string& value) {
  const auto action = "cannot write '" + value + "' to " + file.string();
  const UniqueFd control(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return control && write_all(control.get(), value) ? Status() : system_error(action);
}

std::string read_control(const fs::path& file) {
  return std::string(trim(read_file(file).value_or("")));
}

bool is_present(const fs::path& file) { return ::access(file.c_str(), F_OK) == 0; }

bool lists(const fs::path& file, std::string_view word) {
  return contains(split(read_control(file), ' '), word);
}

Amount to_number(std::string_view text) {
  uint64_t number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  return problem == std::errc() && end == text.data() + text.size() ? Amount(number) : Amount();
}

Amount number_after(std::string_view lines, std::string_view key) {
  for (const auto& line : split(lines, '\n')) {
    if (line.starts_with(key) && line[key.size()] == ' ') {
      return to_number(std::string_view(line).substr(key.size() + 1));
    }
  }
  return {};
}

std::vector<pid_t> members(const fs::path& folder) {
  std::vector<pid_t> pids;
  for (const auto& line : split(read_control(folder / "cgroup.procs"), '\n')) {
    pids.push_back(static_cast<pid_t>(to_number(line).value_or(0)));
  }
  return pids;
}

std::set<pid_t> all_members(const fs::path& folder) {
  const auto own = members(folder);
  std::set<pid_t> pids(own.begin(), own.end());
  for (const auto& child : subfolders(folder)) pids.merge(all_members(child));
  return pids;
}

void kill_members(const fs::path& folder) {
  for (const pid_t pid : all_members(folder)) {
    if (pid > 0) ::kill(pid, SIGKILL);
  }
}

Status move_process(pid_t pid, const fs::path& folder) {
  return write_control(folder / "cgroup.procs", std::to_string(pid));
}

std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    if (std::error_code ignored; entry->is_directory(ignored)) found.push_back(entry->path());
  }
  return found;
}

Status make_cgroup(const fs::path& folder) {
  if (::mkdir(folder.c_str(), 0755) == 0 || errno == EEXIST) return {};
  const int number = errno;
  return system_error("cannot make the cgroup " + folder.string(), number);
}

}  // namespace rayenv::cgroup
