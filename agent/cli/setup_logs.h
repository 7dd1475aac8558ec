// Reads a node's setup logs as they grow.
#pragma once

#include <map>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

class SetupLogs {
 public:
  // `id` is a job id, a prefix of an env id, or "" for all setups.
  SetupLogs(fs::path folder, std::string id) : folder_(std::move(folder)), id_(std::move(id)) {}

  // Returns the messages that are new since the last call, oldest first. A setup that several jobs
  // wait for writes to each job's log, but its messages are returned only once.
  Strings read();

 private:
  struct File {
    ino_t inode = 0;
    off_t offset = 0;
    std::map<size_t, size_t> seen;  // How often each message has appeared in this file, by hash.
  };

  static std::string read_new_lines(const fs::path& path, File& file);

  const fs::path folder_;
  const std::string id_;
  std::map<fs::path, File> files_;
  std::map<size_t, size_t> returned_counts_;
};

}  // namespace rayenv::agent
