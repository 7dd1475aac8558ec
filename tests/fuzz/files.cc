#include "agent/base/folders.h"
#include "agent/config/config.h"
#include "agent/store/layout.h"
#include "agent/store/manifest.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  static const fs::path kFolder = fs::absolute("files");
  const agent::KeyFolder key(kFolder);
  auto text = input;
  std::ranges::replace(text, '|', '\n');
  expect(
      agent::make_private_folder(kFolder / "copy").ok() && write_file(key.record_file(), text).ok(),
      "the input can be saved");
  (void)agent::Config::load({{"RAYENV_CONFIG", key.record_file()}}, std::nullopt);
  if (const auto record = key.read_record()) {
    expect(key.content(record->copy).lexically_normal().parent_path() == kFolder,
           "a record names a copy inside its key");
  }
  (void)agent::check_manifest(kFolder / "copy", key.record_file(), agent::Check::kContents);
}

}  // namespace rayenv
