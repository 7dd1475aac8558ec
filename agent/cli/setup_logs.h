// Reads a node's setup logs as they grow.
#pragma once

#include <map>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

class SetupLogs {
 public:
  // `id` is a job's, the start of an env's, or "" for all.
  SetupLogs(fs::path folder, std::string id) : folder_(std::move(folder)), id_(std::move(id)) {}

  // The messages that are new since the last call, oldest first. An env that several jobs wait for
  // writes to each one's log, and its messages are given once.
  Strings read();

 private:
  struct File {
    ino_t inode = 0;
    off_t offset = 0;
    std::map<size_t, size_t> seen;  // How often it has had each message, by hash.
  };

  static std::string read_on(const fs::path& path, File& file);

  const fs::path folder_;
  const std::string id_;
  std::map<fs::path, File> files_;
  std::map<size_t, size_t> given_;
};

}  // namespace rayenv::agent
