// runtime_env={"java_jars": [URI...]}: jars, or archives of jars, for Java workers' class path.
#include <rayenv/sdk.hpp>

#include "projects/packages.h"

namespace rayenv {

struct JavaJars {
  static constexpr Info kInfo{
      .name = "java_jars",
      .version = "1.0.0",
      .priority = 35,
      .field_schemas = R"({"java_jars": {"type": "array", "examples": [["local:///"]]}})"};

  Status validate(Call& call) const { return shared::check_uris(call.spec()); }

  Status create(Call& call) const {
    RAYENV_ASSIGN(uris, call.spec().strings());
    for (const auto& uri : uris) {
      RAYENV_ASSIGN(folder, shared::folder_of(call, uri));
      RAYENV_TRY(call.add_class_path(folder));
    }
    return {};
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::JavaJars)
