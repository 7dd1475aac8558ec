#include "agent/base/redact.h"
#include "agent/store/source.h"
#include "plugins/shared/keys/requirements.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  if (const auto source = agent::locate(input); source.ok()) {
    const auto name = agent::file_name(*source).string();
    expect(!name.empty() && name.size() <= 255 && name != "." && name != ".." &&
               name.find_first_of(std::string("/\0", 2)) == std::string::npos,
           "a kept file's name is one part of a path");
  }
  (void)shared::local_path(input);
  agent::Redactor redact(agent::Redactor::Secrets{});
  redact.add_urls(input);
  const auto shown = redact(input);
  expect(agent::to_utf8(shown) == shown, "what is shown is UTF-8");
  if (input.find("hunter2") == std::string::npos) {
    expect(
        redact(input + " https://me:hunter2@host/a?hunter2").find("hunter2") == std::string::npos,
        "no text before a URL keeps its secrets from being hidden");
  }
}

}  // namespace rayenv
