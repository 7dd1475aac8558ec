#include "agent/base/process_table.h"

#include "agent/base/folders.h"
#include "agent/base/process.h"
#include "agent/base/tasks.h"

namespace rayenv::agent {

std::optional<Process> Process::read(pid_t pid) {
  const auto line = read_file("/proc/" + std::to_string(pid) + "/stat").value_or("");
  const auto open = line.find('(');
  const auto close = line.rfind(')');
  const auto fields = split(line.substr(close + 1), ' ');
  // The main thread shows as a zombie while the other threads are still exiting.
  if (fields.size() < 22 || (contains({"Z", "X"}, fields[0]) && std::stoi(fields[17]) <= 1))
    return {};
  return Process{
      pid,
      std::stoi(fields[1]),
      std::stoi(fields[2]),
      std::stoi(fields[3]),
      std::stoll(fields[19]),
      line.substr(open + 1, close - open - 1),
      (std::stod(fields[11]) + std::stod(fields[12])) / static_cast<double>(::sysconf(_SC_CLK_TCK)),
      std::stoll(fields[21]) * ::sysconf(_SC_PAGESIZE),
      fields[0] == "R"};
}

Strings Process::args() const { return split(read_file(folder() / "cmdline").value_or(""), '\0'); }

Environ Process::variables() const {
  return parse_environ(split(read_file(folder() / "environ").value_or(""), '\0'));
}

std::string Process::pid_namespace() const {
  std::error_code ignored;
  return fs::read_symlink(folder() / "ns/pid", ignored);
}

bool Process::is_alive() const {
  const auto now = read(pid);
  return now && now->start_ticks == start_ticks;
}

void Process::signal(int number) const {
  if (const auto pidfd = open_pidfd(pid); pidfd.ok() && is_alive()) send_signal(*pidfd, number);
}

std::vector<Process> own_processes() {
  std::vector<Process> all;
  for (const auto& folder : list_folder("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(folder.filename().c_str(), nullptr, 10));
    struct stat info {};
    if (pid <= 0 || ::stat(folder.c_str(), &info) != 0 || info.st_uid != ::geteuid()) continue;
    if (auto process = Process::read(pid)) all.push_back(std::move(*process));
  }
  return all;
}

bool await_end(std::vector<Process> processes, std::chrono::milliseconds time) {
  const auto deadline = Clock::now() + time;
  while (true) {
    while (!processes.empty() && !processes.back().is_alive()) processes.pop_back();
    if (processes.empty() || Clock::now() >= deadline) return processes.empty();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

std::string flag_value(const Strings& args, std::string_view prefix) {
  for (const auto& arg : args) {
    if (arg.starts_with(prefix)) return arg.substr(prefix.size());
  }
  return "";
}

}  // namespace rayenv::agent
