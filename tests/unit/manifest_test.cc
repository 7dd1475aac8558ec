#include "agent/store/manifest.h"

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

class ManifestTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    file = folder / "entry/a b/line\nbreak.py";
    fs::create_directories(file.parent_path());
    ASSERT_THAT(write_file(file, "right"), IsOk());
    fs::last_write_time(file, fs::file_time_type::clock::now() - 1h);
    ASSERT_THAT(write_manifest(folder / "entry", folder / "list"), IsOk());
    ASSERT_THAT(add_hashes(folder / "entry", folder / "list"), IsOk());
  }
  Status check(Check how = Check::kQuick) const {
    return check_manifest(folder / "entry", folder / "list", how);
  }

  fs::path file;
};

TEST_F(ManifestTest, BytecodeAndNewHardLinksAreNotChanges) {
  fs::create_directory(file.parent_path() / "__pycache__");
  fs::create_hard_link(file, folder / "elsewhere");
  EXPECT_THAT(check(), IsOk());
  EXPECT_THAT(check(Check::kContents), IsOk());
}

TEST_F(ManifestTest, NamesTheFileThatWasAddedRemovedOrChanged) {
  ASSERT_THAT(write_file(folder / "entry/new", ""), IsOk());
  EXPECT_THAT(check(), FailsWith("'new' was added"));
  fs::remove(folder / "entry/new");
  ASSERT_THAT(write_file(file, "wrong"), IsOk());
  EXPECT_THAT(check(), FailsWith("break.py' was changed"));
  fs::remove(file);
  EXPECT_THAT(check(), FailsWith("break.py' was removed"));
}

TEST_F(ManifestTest, FindsAWriteThatKeptTheSizeAndModificationTime) {
  const auto time = fs::last_write_time(file);
  fs::create_hard_link(file, folder / "elsewhere");
  ASSERT_THAT(write_file(file, "wrong"), IsOk());
  fs::last_write_time(file, time);
  EXPECT_THAT(check(Check::kContents), FailsWith("was changed"));
  EXPECT_THAT(check(), FailsWith("was changed"));
}

TEST_F(ManifestTest, FindsAWriteThatCameBeforeTheFileWasHashed) {
  ASSERT_THAT(write_manifest(folder / "entry", folder / "list"), IsOk());
  EXPECT_THAT(check(), IsOk());
  const auto time = fs::last_write_time(file);
  std::this_thread::sleep_for(20ms);  // A ctime is as coarse as the kernel's tick.
  ASSERT_THAT(write_file(file, "wrong"), IsOk());
  fs::last_write_time(file, time);
  ASSERT_THAT(add_hashes(folder / "entry", folder / "list"), IsOk());
  EXPECT_THAT(check(), FailsWith("was changed"));
  EXPECT_EQ(fs::last_write_time(file), time);
}

TEST_F(ManifestTest, ATemporaryFileDoesNotStopTheHashing) {
  ASSERT_THAT(write_manifest(folder / "entry", folder / "list"), IsOk());
  ASSERT_THAT(write_file(folder / "entry/temporary", ""), IsOk());
  ASSERT_THAT(add_hashes(folder / "entry", folder / "list"), IsOk());
  fs::remove(folder / "entry/temporary");
  std::this_thread::sleep_for(20ms);
  fs::permissions(file, fs::perms::none, fs::perm_options::add);  // This changes only the ctime.
  EXPECT_THAT(check(), IsOk());
}

TEST_F(ManifestTest, ATimeRoundedToSecondsAsInAnImageLayerIsNotAChange) {
  fs::last_write_time(file, std::chrono::floor<std::chrono::seconds>(fs::last_write_time(file)));
  EXPECT_THAT(check(), IsOk());
}

TEST_F(ManifestTest, ATruncatedManifestNeverPasses) {
  const auto whole = *read_file(folder / "list");
  for (size_t size = 0; size < whole.size(); ++size) {
    ASSERT_THAT(write_file(folder / "list", whole.substr(0, size)), IsOk());
    EXPECT_FALSE(check().ok()) << size;
  }
}

}  // namespace
}  // namespace rayenv::agent
