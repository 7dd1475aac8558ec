// Reads and writes cgroup control files and other small text files of the kernel.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>

namespace rayenv::cgroup {

using Amount = std::optional<uint64_t>;

// The file must exist.
Status write_control(const fs::path& file, const std::string& value);
// Returns the trimmed text of the file, or "" if the file cannot be read.
std::string read_control(const fs::path& file);
bool is_present(const fs::path& file);
// Returns whether a file of space-separated words contains `word`.
bool lists(const fs::path& file, std::string_view word);

// Returns nullopt unless the entire text is a whole number.
Amount to_number(std::string_view text);
// Returns the number after `key` in lines of the form `KEY NUMBER`.
Amount number_after(std::string_view lines, std::string_view key);

// Returns the processes directly in a cgroup. A process outside this PID namespace is listed as 0.
std::vector<pid_t> members(const fs::path& folder);
// Returns the processes in a cgroup and in all cgroups below it.
std::set<pid_t> all_members(const fs::path& folder);
void kill_members(const fs::path& folder);
Status move_process(pid_t pid, const fs::path& folder);
std::vector<fs::path> subfolders(const fs::path& folder);
// Succeeds if the cgroup already exists.
Status make_cgroup(const fs::path& folder);
// Returns true for every v2 cgroup but the real root, which has no cgroup.type. If such a cgroup
// had processes, writing "+cpu" would succeed, but the children would then refuse all processes.
inline bool must_be_empty(const fs::path& folder) { return is_present(folder / "cgroup.type"); }

}  // namespace rayenv::cgroup
