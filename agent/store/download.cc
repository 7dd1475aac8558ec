#include "agent/store/download.h"

#include "agent/base/installation.h"
#include "agent/base/process.h"

namespace rayenv::agent {

const Strings& remote_schemes() {
  static const Strings kSchemes{"http", "https", "s3", "gs", "azure", "abfss"};
  return kSchemes;
}

Result<Download> download(const DownloadRequest& request) {
  using Outcome = Download::Outcome;
  static const std::map<std::string, Outcome> kOutcomes{{"saved", Outcome::kSaved},
                                                        {"unchanged", Outcome::kUnchanged},
                                                        {"outdated", Outcome::kOutdated},
                                                        {"unavailable", Outcome::kUnavailable}};
  ProcessSpec spec{{request.python, installation_root() / "_fetch/download.py", request.file,
                    request.known_version, request.has_fallback ? "fallback" : "only"},
                   node_environ(),
                   {}};
  // The URI may be signed, and other users can read a command line.
  spec.env["_RAYENV_URI"] = request.uri;
  std::string answer;
  RAYENV_TRY(run_process(
      spec, request.stop, [](std::string_view) {}, &answer));
  const auto word = answer.substr(0, answer.find('\n'));
  return Download{kOutcomes.contains(word) ? kOutcomes.at(word) : Outcome::kFailed,
                  std::string(trim(answer.substr(word.size())))};
}

}  // namespace rayenv::agent
