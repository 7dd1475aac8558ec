#include "agent/store/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

struct Member {
  std::string name;
  std::string content = {};  // A link's target.
  mode_t mode = AE_IFREG | 0644;
};
constexpr mode_t kLink = AE_IFLNK | 0777;

std::string pack(const char* format, const std::vector<Member>& members) {
  std::string bytes(1 << 20, '\0');
  size_t size = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_by_name(writer, format);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &size);
  for (const auto& member : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, member.name.c_str());
    archive_entry_set_mode(entry, member.mode);
    if (member.mode == kLink) archive_entry_set_symlink(entry, member.content.c_str());
    archive_entry_set_size(entry, member.mode == kLink ? 0 : std::ssize(member.content));
    archive_write_header(writer, entry);
    if (member.mode != kLink)
      archive_write_data(writer, member.content.data(), member.content.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  return bytes.substr(0, size);
}

class ArchiveTest : public FolderTest, public testing::WithParamInterface<const char*> {
 protected:
  Status unpack_bytes(std::string_view bytes, bool strip = false) {
    RAYENV_TRY(remove_tree(folder / "out"));
    RAYENV_TRY(make_private_folder(folder / "out"));
    return unpack_archive(bytes, folder / "out", strip, {}, limits);
  }
  Status unpack(const std::vector<Member>& members, bool strip = false) {
    return unpack_bytes(pack(GetParam(), members), strip);
  }
  ArchiveLimits limits;
  std::string read(const char* name) const {
    return read_file(folder / "out" / name).value_or("none");
  }
};

TEST_P(ArchiveTest, KeepsModesAndLinksThatStayInside) {
  ASSERT_THAT(unpack({{"./bin/run", "x", AE_IFREG | 04755}, {"doc/run", "../bin/run", kLink}}),
              IsOk());
  EXPECT_EQ(fs::status(folder / "out/bin/run").permissions(), static_cast<fs::perms>(0755));
  EXPECT_TRUE(fs::is_symlink(folder / "out/doc/run"));
  EXPECT_EQ(read("doc/run"), "x");
}

TEST_P(ArchiveTest, StripsOnlyALoneTopFolder) {
  ASSERT_THAT(unpack({{"__MACOSX/a/._x", ""}, {"a/a/x", "1"}, {"a/l", "a/x", kLink}}, true),
              IsOk());
  EXPECT_EQ(read("l"), "1");
  EXPECT_EQ(list_folder(folder / "out").size(), 2U);
  ASSERT_THAT(unpack({{"a/x", "2"}, {"l", "a/x", kLink}}, true), IsOk());
  EXPECT_EQ(read("a/x"), "2");
  ASSERT_THAT(unpack({{"a/x", "3"}}, false), IsOk());
  EXPECT_EQ(read("a/x"), "3");
}

TEST_P(ArchiveTest, NothingLeavesTheFolder) {
  EXPECT_THAT(unpack({{"a/../../evil", "x"}}), FailsWith("'a/../../evil' would land outside"));
  EXPECT_THAT(unpack({{folder / "evil", "x"}}), FailsWith("would land outside"));
  EXPECT_THAT(unpack({{"l", "..", kLink}, {"l/evil", "x"}}), FailsWith("cannot make the link 'l'"));
  EXPECT_THAT(unpack({{"l", folder, kLink}}), FailsWith("leads outside"));
  EXPECT_THAT(unpack({{"a/up", "..", kLink}, {"l", "a/up/..", kLink}}),
              FailsWith("'l' leads outside"));
  EXPECT_THAT(unpack({{"a/x", ""}, {"a/l", "../a/x", kLink}}, true), FailsWith("leads outside"));
  EXPECT_EQ(list_folder(folder), std::vector{folder / "out"});
}

TEST_P(ArchiveTest, DamageIsAnError) {
  const auto whole = pack(GetParam(), {{"x", std::string(100000, 'x')}});
  EXPECT_THAT(unpack_bytes(whole.substr(0, whole.size() / 2)), FailsWith("not a whole zip or tar"));
  EXPECT_THAT(unpack_bytes("<html>"), FailsWith("not a whole zip or tar"));
  EXPECT_THAT(unpack_bytes(""), FailsWith("not a whole zip or tar"));
}

TEST_P(ArchiveTest, RefusesWhatPassesALimitAndNamesIt) {
  const std::vector<Member> members{{"a", std::string(600, 'x')}, {"b", std::string(600, 'x')}};
  limits = {.members = 2, .unpacked_bytes = 1200};
  EXPECT_THAT(unpack(members), IsOk());
  limits = {.members = 1};
  EXPECT_THAT(unpack(members), FailsWith("more than 1 members"));
  limits = {.unpacked_bytes = 1024};
  EXPECT_THAT(unpack(members), FailsWith("more than 1KiB"));
  limits = {.ratio = 10, .ratio_from_bytes = 1024};
  EXPECT_THAT(unpack_bytes(pack("zip", {{"a", std::string(1 << 19, 'x')}})),
              FailsWith("more than 10 times its size"));
  EXPECT_EQ(read("a"), "none");
}

INSTANTIATE_TEST_SUITE_P(Formats, ArchiveTest, testing::Values("zip", "gnutar"));

}  // namespace
}  // namespace rayenv::agent
