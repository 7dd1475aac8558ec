#include "agent/plugins/edits.h"

#include "tests/unit/support.h"

namespace rayenv::agent {
namespace {

Edit set(const char* owner, const char* name, std::string value, uint32_t flags = 0) {
  return {owner, RAYENV_EDIT_SET_ENV, flags, name, std::move(value)};
}
Edit interpreter(const char* owner, const char* path, uint32_t flags = 0) {
  return {owner, RAYENV_EDIT_INTERPRETER, flags, "", "", {path}};
}

TEST(Edits, AConflictOverAVariableIsAnErrorThatNamesBothPlugins) {
  Edits edits;
  ASSERT_THAT(edits.add(set("a", "X", "1")), IsOk());
  EXPECT_THAT(edits.add(set("b", "X", "1")), IsOk());
  EXPECT_THAT(edits.add(set("b", "X", "2")),
              FailsWith("the plugins a and b both set the variable \"X\""));
  EXPECT_THAT(edits.add({"c", RAYENV_EDIT_UNSET_ENV, 0, "X"}), FailsWith("a and c"));
}

TEST(Edits, AReplacementWinsOnlyOverEarlierEdits) {
  Edits edits;
  ASSERT_THAT(edits.add(interpreter("a", "/a", RAYENV_EDIT_OVERRIDE)), IsOk());
  ASSERT_THAT(edits.add(interpreter("b", "/b", RAYENV_EDIT_REPLACE)), IsOk());
  EXPECT_EQ(edits.interpreter(), Strings{"/b"});
  EXPECT_THAT(edits.add(interpreter("c", "/c")), FailsWith("b and c"));
}

TEST(Edits, InnerWrappersRunInTheOrderGiven) {
  Edits edits;
  for (const std::string name : {"inner1", "outer1", "inner2", "outer2"}) {
    const uint32_t flags = name.starts_with("inner") ? RAYENV_EDIT_INNER : 0;
    ASSERT_THAT(edits.add({"a", RAYENV_EDIT_WRAP, flags, "", "", {name}}), IsOk());
  }
  EXPECT_EQ(edits.wrapper(), (Strings{"outer2", "outer1", "inner1", "inner2"}));
}

TEST(Edits, AnOverrideWinsWhetherItComesFirstOrLast) {
  Edits edits;
  ASSERT_THAT(edits.add(interpreter("a", "/a")), IsOk());
  ASSERT_THAT(edits.add(interpreter("b", "/b", RAYENV_EDIT_OVERRIDE)), IsOk());
  ASSERT_THAT(edits.add(interpreter("c", "/c")), IsOk());
  EXPECT_EQ(edits.interpreter(), Strings{"/b"});
  EXPECT_THAT(edits.add(interpreter("d", "/d", RAYENV_EDIT_OVERRIDE)), FailsWith("b and d"));
}

TEST(Edits, LaterPathEntriesAndWrappersGoInFront) {
  Edits edits;
  ASSERT_THAT(edits.add(set("a", "P", "/job")), IsOk());
  ASSERT_THAT(edits.add({"b", RAYENV_EDIT_PREPEND_PATH, RAYENV_EDIT_KEEP_NODE, "P", "/b"}), IsOk());
  ASSERT_THAT(edits.add({"c", RAYENV_EDIT_PREPEND_PATH, RAYENV_EDIT_KEEP_NODE, "P", "/c"}), IsOk());
  ASSERT_THAT(edits.add({"b", RAYENV_EDIT_WRAP, 0, "", "", {"inner", "-x"}}), IsOk());
  ASSERT_THAT(edits.add({"c", RAYENV_EDIT_WRAP, 0, "", "", {"outer"}}), IsOk());
  EXPECT_EQ(edits.worker_env({{"P", "/node"}}).at("P"), "/c:/b:/job:/node");
  EXPECT_EQ(edits.python_command("python"), (Strings{"outer", "inner", "-x", "python"}));
}

TEST(Edits, SetupOnlyVariablesReachSetupCommandsButNotWorkers) {
  Edits edits;
  ASSERT_THAT(edits.add(set("a", "CONF", "${DIR}/conf", RAYENV_EDIT_EXPAND)), IsOk());
  ASSERT_THAT(edits.add(set("b", "DIR", "/work", RAYENV_EDIT_SETUP_ONLY)), IsOk());
  EXPECT_EQ(edits.setup_env({}), (Environ{{"CONF", "/work/conf"}, {"DIR", "/work"}}));
  EXPECT_EQ(edits.worker_env({}), (Environ{{"CONF", "/conf"}}));
}

TEST(Edits, EditsThatExecCannotApplyAreRefused) {
  Edits edits;
  EXPECT_THAT(edits.add(set("a", "X=Y", "")), FailsWith("must not be empty or hold '='"));
  EXPECT_THAT(edits.add(set("a", "X", std::string(1, '\0'))), FailsWith("NUL"));
  EXPECT_THAT(edits.add(set("a", "X", std::string(131072, 'x'))), FailsWith("128KiB"));
  EXPECT_THAT(edits.add({"a", RAYENV_EDIT_CWD, 0, "", "relative"}), FailsWith("not absolute"));
  EXPECT_THAT(edits.add({"a", 99}), FailsWith("unknown kind"));
  EXPECT_TRUE(edits.list().empty());
}

}  // namespace
}  // namespace rayenv::agent
