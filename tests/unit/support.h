#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <rayenv/text.hpp>

#include "agent/base/folders.h"

namespace rayenv {

MATCHER(IsOk, "") {
  *result_listener << arg.message();
  return arg.ok();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << "the message is: " << arg.message();
  return !arg.ok() && arg.message().find(text) != std::string::npos;
}

// Gives each test an empty folder.
class FolderTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "rayenv-unit.XXXXXX";
    ASSERT_NE(::mkdtemp(pattern.data()), nullptr);
    folder = pattern;
  }
  void TearDown() override { EXPECT_THAT(agent::remove_tree(folder), IsOk()); }

  fs::path folder;
};

}  // namespace rayenv
