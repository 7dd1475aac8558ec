#include "agent/store/download.h"

#include "agent/base/installation.h"
#include "agent/base/process.h"

namespace rayenv::agent {

const Strings& remote_schemes() {
  static const Strings kSchemes{"http", "https", "s3", "gs", "azure", "abfss"};
  return kSchemes;
}

Status download(const std::string& python, const std::string& uri, const fs::path& file,
                const std::stop_token& stop) {
  ProcessSpec spec{{python, installation_root() / "_download.py", file}, node_environ(), {}};
  spec.env["_RAYENV_URI"] = uri;  // It may be signed, and other users can read a command line.
  std::string problem;
  RAYENV_TRY(run_process(
      spec, stop, [](std::string_view) {}, &problem));
  return problem.empty() ? Status() : error(std::string(trim(problem)));
}

}  // namespace rayenv::agent
