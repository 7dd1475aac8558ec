#include "agent/store/download.h"

#include "agent/base/installation.h"
#include "agent/base/process.h"

namespace rayenv::agent {

const Strings& remote_schemes() {
  static const Strings kSchemes{"http", "https", "s3", "gs", "azure", "abfss"};
  return kSchemes;
}

Result<Download> download(const std::string& python, const std::string& uri, const fs::path& file,
                          const std::string& known_version, const std::stop_token& stop) {
  ProcessSpec spec{
      {python, installation_root() / "_download.py", file, known_version}, node_environ(), {}};
  spec.env["_RAYENV_URI"] = uri;  // It may be signed, and other users can read a command line.
  std::string answer;
  RAYENV_TRY(run_process(
      spec, stop, [](std::string_view) {}, &answer));
  const auto word = answer.substr(0, answer.find('\n'));
  const std::string detail(trim(answer.substr(word.size())));
  if (word == "saved") return Download{Download::Outcome::kSaved, detail};
  if (word == "unchanged") return Download{Download::Outcome::kUnchanged, detail};
  if (word == "unreachable") return Download{Download::Outcome::kUnreachable, detail};
  return error(detail);
}

}  // namespace rayenv::agent
