#include "plugins/shared/keys/install_key.h"

#include "plugins/shared/keys/fingerprint.h"
#include "tests/unit/support.h"

namespace rayenv::shared {
namespace {

class InstallKeyTest : public FolderTest {
 protected:
  InstallRequest entry(const Strings& lines, Variables variables = {}) const {
    variables.try_emplace("HOME", folder / "home");
    InstallKey key(variables);
    key.add_requirements(lines);
    return key.finish();
  }
  // Returns the key, followed by fingerprints of the packages a==1, c, d and e in each local
  // repository, and of the folder "project".
  std::string key_with_packages(const Strings& lines, const Variables& variables) const {
    const auto request = entry(lines, variables);
    auto text = request.key;
    for (const auto& [path, depth] : request.repositories) {
      text += packages_fingerprint(path, depth, {"a-1", "c-", "d-", "e-"});
    }
    return text + project_fingerprint(folder / "project");
  }
  std::string put(const std::string& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    EXPECT_THAT(write_file(folder / name, text), IsOk());
    return folder / name;
  }
};

TEST(Requirements, AreReadWithByteOrderMarksContinuationsAndUtf16) {
  const Strings lines{"a ==1", "b#not-a-comment"};
  EXPECT_EQ(logical_lines("\xef\xbb\xbf# c\r\na \\\r\n==1 # d\r\n\r\nb#not-a-comment"), lines);
  EXPECT_EQ(logical_lines(std::string("\xff\xfe"
                                      "a\0\r\0\n\0b\0",
                                      10)),
            (Strings{"a", "b"}));
}

TEST_F(InstallKeyTest, ListsEachLineOfAFileThatIsBothAConstraintAndARequirement) {
  const auto file = put("r.txt", "A.b[x] >= 1 ; python_version > '3' --hash=sha256:00");
  const auto lines = entry({"-c " + file, "-r " + file}).lines;
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_TRUE(lines[0].only_constrains);
  EXPECT_FALSE(lines[1].only_constrains);
  EXPECT_EQ(lines[1].requirement.name, "a-b");
  EXPECT_EQ(lines[1].requirement.text, "A.b[x] >= 1");
  EXPECT_EQ(lines[1].requirement.marker, "python_version > '3'");
}

TEST_F(InstallKeyTest, ListsTheUrlsWhoseContentMayChange) {
  const auto request = entry({"a @ https://host/a.whl", "b @ https://host/b.whl#sha256=00",
                              "c @ git+https://host/c@main", "-r https://host/r.txt"});
  EXPECT_EQ(request.unhashed_urls, (Strings{"https://host/a.whl", "https://host/r.txt"}));
  EXPECT_TRUE(request.has_unread_lines);
}

// Release 0.1.0 wrote this key. If the key changes, the envs which that release prepared are lost.
TEST_F(InstallKeyTest, StillGivesTheKeyOfTheFirstRelease) {
  InstallKey key({{"PIP_CONFIG_FILE", "/dev/null"}, {"CFLAGS", "-O2"}}, KeyFormat::kFirstRelease);
  key.add_requirements({"-i https://host/simple", "-c " + put("c.txt", "b==2"), "a==1"});
  key.add_options({"--no-cache-dir"});
  EXPECT_EQ(key.finish().key,
            "10:CFLAGS=-O215:PIP_CONFIG_FILE11:config-file0:19:https://host/simple9:index-url"
            "10:constraint4:a==114:--no-cache-dir8:included4:b==2");
}

TEST_F(InstallKeyTest, CoversOnlyTheVariablesThatAffectAnInstall) {
  const Strings lines{"a==${WANTED}", "# ${READ_BY_ITS_BUILD}"};
  for (const char* name : {"WANTED", "READ_BY_ITS_BUILD", "PIP_PRE", "UV_INDEX_URL", "NETRC",
                           "CFLAGS", "CMAKE_ARGS"}) {
    EXPECT_NE(entry(lines, {{name, "1"}}).key, entry(lines, {{name, "2"}}).key) << name;
  }
  for (const char* name :
       {"TRIAL", "HOME", "TMPDIR", "PATH", "PIP_CACHE_DIR", "PIP_TIMEOUT", "https_proxy"}) {
    EXPECT_EQ(entry(lines, {{name, "/1"}}).key, entry(lines, {{name, "/2"}}).key) << name;
  }
}

TEST_F(InstallKeyTest, CoversTheContentOfEachFileThatTheInstallReads) {
  const auto base = folder.string();
  put("outer.txt", "-r inner/r.txt\n-r outer.txt");
  put("simple/e/index.html", R"(<a href="../../packages/e-1.whl">e</a>)");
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
       {"inner/r.txt", "my wheels/a-1.whl", "project/src/a.py", "b.tar.gz", "more/C-2.tar.gz",
        "project/build/made.py", "home/wheels/d-1.whl", "packages/e-1.whl",
        "home/.config/pip/pip.conf", "job.conf", "pyproject.toml", "script.py"}) {
    put(name, "1");
    const auto before = key_with_packages(lines, variables);
    put(name, "2");
    EXPECT_NE(key_with_packages(lines, variables), before) << name;
  }
  const auto before = key_with_packages(lines, variables);
  for (const char* name :
       {"project/build/lib/x", "project/build/bdist.linux/x", "project/a.egg-info/x",
        "my wheels/notes.txt", "my wheels/a-2.whl", "my wheels/other-1.whl"}) {
    put(name, "");
  }
  EXPECT_EQ(key_with_packages(lines, variables), before);
}

TEST_F(InstallKeyTest, ACodeEditBesideTheRequirementsKeepsTheKey) {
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
