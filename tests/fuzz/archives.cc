#include <archive.h>
#include <archive_entry.h>
#include "agent/base/folders.h"
#include "agent/store/archive.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

// A tar of the members "KIND NAME TARGET", with '|' between them. Names stay relative and climb at
// most one folder, so even a faulty unpacker writes only in this target's own.
static std::string pack(const std::string& input) {
  std::string bytes(1 << 20, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_gnutar(writer);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &size);
  const bool climbs_twice = input.find("..") != input.rfind("..");
  for (const auto& member : split(climbs_twice ? "" : input, '|')) {
    auto words = split(member, ' ');
    if (words.size() < 2 || member.find(" /") != std::string::npos) continue;
    words.emplace_back("x");
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, words[1].c_str());
    archive_entry_set_mode(entry, words[0] == "d"   ? AE_IFDIR
                                  : words[0] == "s" ? AE_IFLNK
                                                    : AE_IFREG);
    if (words[0] == "s") archive_entry_set_symlink(entry, words[2].c_str());
    if (words[0] == "h") archive_entry_set_hardlink(entry, words[2].c_str());
    archive_write_header(writer, entry);
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes.substr(0, size);
}

void fuzz(const std::string& input) {
  static const fs::path kFolder = fs::absolute("archives");
  const auto out = kFolder / "out";
  expect(agent::remove_tree(kFolder).ok() && agent::make_private_folder(out).ok() &&
             write_file(kFolder / "x", "outside").ok(),
         "the folder can be made");
  const auto bytes = pack(input);
  const bool unpacked =
      agent::unpack_archive(std::string_view(bytes), out, input.size() % 2 == 0, {}).ok();
  expect(
      read_file(kFolder / "x").value_or("") == "outside" && fs::hard_link_count(kFolder / "x") == 1,
      "a file outside is untouched");
  if (!unpacked) return;
  expect(agent::list_folder(kFolder).size() == 2, "nothing lands outside");
  for (const auto& entry : fs::recursive_directory_iterator(out)) {
    std::error_code dangling;
    const auto end = fs::canonical(entry.path(), dangling);
    expect(dangling || (end / "").native().starts_with((out / "").native()),
           "no link leads outside");
  }
}

}  // namespace rayenv
