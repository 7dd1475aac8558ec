#include "agent/loader/library.h"

#define BOOST_DLL_USE_STD_FS
#include <boost/dll/library_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <cstring>

namespace rayenv::agent {
namespace {

std::string abi_text(uint32_t major, uint32_t minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

Result<const rayenv_plugin*> find_table(const fs::path& file) {
  namespace dll = boost::dll;
  constexpr const char* kEntry = "rayenv_plugin_entry";
  if (::access(file.c_str(), R_OK) != 0) {
    return system_error("cannot read the file").hint("give the path of the built .so on this node");
  }
  try {
    // Never unload the library, since its threads and exit handlers may outlive any owner.
    const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                      static_cast<dll::load_mode::type>(RTLD_NODELETE);
    const dll::shared_library library(file, mode);
    if (!library.has(kEntry)) {
      return error(std::string("the file does not export ") + kEntry)
          .hint("end the plugin's source with RAYENV_PLUGIN(ClassName)");
    }
    return library.get<const rayenv_plugin*()>(kEntry)();
  } catch (const std::exception& problem) {
    // Boost wraps the dynamic loader's message, which is the useful part.
    std::string_view text = problem.what();
    if (const auto label = text.find("dlerror"); label != std::string_view::npos) {
      const auto start = text.find(": ", label) + 2;
      text = text.substr(start, text.rfind(')') - start);
    }
    return error(std::string(text)).hint("give a .so that was built for this machine");
  }
}

// Checks the plugin's table and returns it in this build's layout. Members that the plugin lacks
// are zero, and members from a newer ABI are dropped.
Result<rayenv_plugin> read_table(const rayenv_plugin* theirs) {
  if (theirs == nullptr) return error("its rayenv_plugin_entry returned NULL");
  if (theirs->abi_major != RAYENV_ABI_MAJOR) {
    return error("the plugin was built for plugin ABI " +
                 abi_text(theirs->abi_major, theirs->abi_minor) + ", and this rayenv has ABI " +
                 abi_text(RAYENV_ABI_MAJOR, RAYENV_ABI_MINOR))
        .hint("rebuild the plugin against this rayenv's headers");
  }
  if (theirs->struct_size < offsetof(rayenv_plugin, init)) {
    return error("its rayenv_plugin.struct_size is not set");
  }
  rayenv_plugin table{};
  std::memcpy(&table, theirs, std::min<size_t>(theirs->struct_size, sizeof(table)));
  const std::string_view name = table.name == nullptr ? "" : table.name;
  if (name.empty() || !std::ranges::all_of(
                          name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
    return error("its name must be made of letters, digits and '_'");
  }
  if (table.priority < 0 || table.priority > 100) {
    return error("its priority is " + std::to_string(table.priority) + ", outside 0 to 100");
  }
  return table;
}

}  // namespace

Result<std::unique_ptr<Library>> Library::load(const fs::path& file) {
  RAYENV_ASSIGN(theirs, find_table(file));
  RAYENV_ASSIGN(table, read_table(theirs));
  return std::make_unique<Library>(table);
}

Strings Library::exports(const fs::path& file) {
  try {
    return boost::dll::library_info(file).symbols();
  } catch (const std::exception&) {
    return {};
  }
}

Library::Library(const rayenv_plugin& table) : table_(table) {
  const auto text = [](const char* given) { return given == nullptr ? "" : given; };
  description_ = {table.name,
                  text(table.version),
                  abi_text(table.abi_major, table.abi_minor),
                  table.fields == nullptr ? table.name : table.fields,
                  text(table.options),
                  text(table.field_schemas),
                  text(table.options_schema),
                  table.priority};
  for (size_t i = 1; i < kHooks.size(); ++i) {
    if (table.*kHooks[i].member != nullptr) description_.hooks.insert(static_cast<Hook>(i));
  }
}

Library::~Library() {
  if (started_ && table_.shutdown != nullptr) table_.shutdown(instance_);
}

rayenv_code Library::call(Hook hook, const rayenv_call* call) {
  if (hook == Hook::kInit) {
    const auto code = table_.init == nullptr ? RAYENV_OK : table_.init(&instance_, call);
    started_ = code == RAYENV_OK;
    return code;
  }
  const auto function = table_.*kHooks.at(static_cast<size_t>(hook)).member;
  return function == nullptr ? RAYENV_OK : function(instance_, call);
}

}  // namespace rayenv::agent
