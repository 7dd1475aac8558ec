// A YAML file converted to JSON, with the line number of each key.
#pragma once

#include <map>
#include <rayenv/files.hpp>
#include <rayenv/value.hpp>

namespace rayenv::agent {

class YamlDocument {
 public:
  // Unquoted numbers and booleans (true, yes, on and their opposites) get those types, and
  // merge keys (<<) are applied. A repeated key is an error, and so is a second document.
  static Result<YamlDocument> read(const fs::path& path);

  const Json& json() const { return json_; }
  // Returns the absolute path of the folder that contains the file.
  const fs::path& folder() const { return folder_; }
  // Returns FILE:LINE of the key that a Value's path names.
  std::string place(const std::string& path) const;

 private:
  class Converter;

  std::string name_;
  fs::path folder_;
  Json json_;
  std::map<std::string, int> lines_;
};

}  // namespace rayenv::agent
