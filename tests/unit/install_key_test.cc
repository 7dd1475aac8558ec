#include "plugins/shared/install_key.h"

#include "tests/unit/support.h"

namespace rayenv::shared {
namespace {

class InstallKeyTest : public FolderTest {
 protected:
  Entry entry(const Strings& lines, Variables variables = {}) const {
    variables.try_emplace("HOME", folder / "home");
    InstallKey key(variables);
    key.add_requirements(lines);
    return key.entry("");
  }
  std::string put(const std::string& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    EXPECT_THAT(write_file(folder / name, text), IsOk());
    return folder / name;
  }
};

TEST(Requirements, AreReadAsPeopleSaveThem) {
  const Strings lines{"a ==1", "b#not-a-comment"};
  EXPECT_EQ(logical_lines("\xef\xbb\xbf# c\r\na \\\r\n==1 # d\r\n\r\nb#not-a-comment"), lines);
  EXPECT_EQ(logical_lines(std::string("\xff\xfe"
                                      "a\0\r\0\n\0b\0",
                                      10)),
            (Strings{"a", "b"}));
}

TEST_F(InstallKeyTest, OnlyWhatIsPinnedOutlastsTheCluster) {
  const auto commit = std::string(40, 'a');
  const std::map<Strings, uint32_t> cases{
      {{"a==1", "B_c[x] == 2.0 ; python_version > '3'"}, 0},
      {{"a==1 --hash=sha256:00"}, 0},
      {{"A.b", "-c " + put("c.txt", "a-b==1\nunused>1")}, 0},
      {{"a @ git+https://host/a@" + commit}, 0},
      {{"a @ https://host/a.whl#sha256=00"}, 0},
      {{"a==1", "b"}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"a==1.*"}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"a>=1; python_version == '3.11'"}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"-r " + put("r.txt", "a~=1.0")}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"git+https://host/a@main"}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"-e " + folder.string()}, RAYENV_ENTRY_THIS_CLUSTER},
      {{"a @ https://host/a.whl"}, RAYENV_ENTRY_THIS_USE},
      {{"-r https://host/r.txt"}, RAYENV_ENTRY_THIS_USE}};
  for (const auto& [lines, flags] : cases) EXPECT_EQ(entry(lines).flags, flags) << lines.back();
}

TEST_F(InstallKeyTest, CoversTheVariablesThatSteerAnInstallAndNoOthers) {
  const Strings lines{"a==${WANTED}", "# ${READ_BY_ITS_BUILD}"};
  for (const char* name : {"WANTED", "READ_BY_ITS_BUILD", "PIP_PRE", "UV_INDEX_URL", "https_proxy",
                           "CFLAGS", "CMAKE_ARGS"}) {
    EXPECT_NE(entry(lines, {{name, "1"}}).key, entry(lines, {{name, "2"}}).key) << name;
  }
  for (const char* name : {"TRIAL", "HOME", "TMPDIR", "PATH", "PIP_CACHE_DIR", "PIP_TIMEOUT"}) {
    EXPECT_EQ(entry(lines, {{name, "/1"}}).key, entry(lines, {{name, "/2"}}).key) << name;
  }
}

TEST_F(InstallKeyTest, CoversTheContentOfEachFileThatItLeadsTo) {
  const auto base = folder.string();
  put("outer.txt", "-r inner/r.txt\n-r outer.txt");
  put("simple/e/index.html", R"(<a href="../../packages/e.whl">e</a>)");
  put("job.conf", "[global]\nfind-links =\n  " + base + "/more");
  const Strings lines{"-r " + base + "/outer.txt",
                      "-f file://" + base + "/my%20wheels",
                      base + "/project[extra]",
                      "b @ file://" + base + "/b.tar.gz",
                      "-i file://" + base + "/simple",
                      "--group " + base + "/pyproject.toml:dev",
                      "--requirements-from-script=" + base + "/script.py"};
  const Variables variables{{"PIP_CONFIG_FILE", base + "/job.conf"},
                            {"PIP_FIND_LINKS", "~/wheels"}};
  for (const char* name :
       {"inner/r.txt", "my wheels/a.whl", "project/src/a.py", "b.tar.gz", "more/c.whl",
        "project/build/made.py", "home/wheels/d.whl", "packages/e.whl", "home/.config/pip/pip.conf",
        "job.conf", "pyproject.toml", "script.py"}) {
    put(name, "1");
    const auto before = entry(lines, variables).key;
    put(name, "2");
    EXPECT_NE(entry(lines, variables).key, before) << name;
  }
  const auto before = entry(lines, variables).key;
  for (const char* name : {"project/build/lib/x", "project/build/bdist.linux/x",
                           "project/a.egg-info/x", "my wheels/notes.txt"}) {
    put(name, "");
  }
  EXPECT_EQ(entry(lines, variables).key, before);
}

TEST_F(InstallKeyTest, ACodeEditBesideTheRequirementsIsNoChange) {
  const auto key_in = [&](const std::string& name) {
    put(name + "/r.txt", "a==1\n-f wheels");
    put(name + "/wheels/a.whl", "the same");
    put(name + "/main.py", name);
    return entry({"-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/r.txt"},
                 {{kWorkingDirVariable, folder / name}})
        .key;
  };
  EXPECT_EQ(key_in("one"), key_in("two"));
}

}  // namespace
}  // namespace rayenv::shared
