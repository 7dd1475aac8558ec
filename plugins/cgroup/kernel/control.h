// Reads and writes of the kernel's small text files.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>

namespace rayenv::cgroup {

using Amount = std::optional<uint64_t>;

// The file must exist.
Status write_control(const fs::path& file, const std::string& value);
// Trimmed, and empty if it cannot be read.
std::string read_control(const fs::path& file);
bool is_present(const fs::path& file);
// Whether the word is in a file of words with spaces between.
bool lists(const fs::path& file, std::string_view word);

// Nothing, unless all of the text is a whole number.
Amount to_number(std::string_view text);
// The number after `key` in lines of `KEY NUMBER`.
Amount number_after(std::string_view lines, std::string_view key);

// A cgroup's own processes. One outside this pid namespace is listed as 0.
std::vector<pid_t> members(const fs::path& folder);
// With those of the cgroups below it.
std::set<pid_t> all_members(const fs::path& folder);
void kill_members(const fs::path& folder);
std::vector<fs::path> subfolders(const fs::path& folder);
// One that exists is a success.
Status make_cgroup(const fs::path& folder);

}  // namespace rayenv::cgroup
