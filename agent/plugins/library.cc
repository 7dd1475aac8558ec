#include "agent/plugins/library.h"

#define BOOST_DLL_USE_STD_FS
#include <boost/dll/shared_library.hpp>

namespace rayenv::agent {

Result<const rayenv_plugin*> load_plugin_table(const fs::path& file) {
  namespace dll = boost::dll;
  constexpr const char* kEntry = "rayenv_plugin_entry";
  if (::access(file.c_str(), R_OK) != 0) {
    return system_error("cannot read it").hint("give the path of the built .so on this node");
  }
  try {
    // Threads and exit handlers of a library may outlive any owner that we could give it.
    const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                      static_cast<dll::load_mode::type>(RTLD_NODELETE);
    const dll::shared_library library(file, mode);
    if (!library.has(kEntry)) {
      return error(std::string("it does not export ") + kEntry)
          .hint("end the plugin's source with RAYENV_PLUGIN(ClassName)");
    }
    return library.get<const rayenv_plugin*()>(kEntry)();
  } catch (const std::exception& problem) {
    // Boost wraps the loader's own words, which are the useful part.
    std::string_view text = problem.what();
    const auto start = text.find("dlerror: ");
    if (start != std::string_view::npos) text = text.substr(start + 9, text.rfind(')') - start - 9);
    return error(std::string(text));
  }
}

}  // namespace rayenv::agent
