/* Imitates a plugin built for a later minor version of the ABI: each struct is larger, and the
 * plugin asks for an extension that does not exist yet. */
#include <rayenv/plugin.h>
#include <string.h>

#define LARGER(type)   \
  struct {             \
    type known;        \
    uint64_t added[4]; \
  }

static rayenv_str str(const char* chars) { return (rayenv_str){chars, strlen(chars)}; }

static rayenv_code create_for_worker(void* instance, const rayenv_call* call) {
  (void)instance;
  const rayenv_str args[] = {str("true")};
  const LARGER(rayenv_command)
      command = {{sizeof(command), args, 1, NULL, 0, {NULL, 0}, 0}, {1, 1}};
  const rayenv_ext_run* run = call->host->extension(call, str(RAYENV_EXT_RUN));
  if (run->run(call, &command.known, NULL) != RAYENV_OK) return RAYENV_FAILED;
  const char* found = call->host->extension(call, str("rayenv.later/1")) ? "present" : "absent";
  const LARGER(rayenv_edit)
      edit = {{sizeof(edit), RAYENV_EDIT_SET_ENV, 0, str("LATER"), str(found), NULL, 0}, {1, 1}};
  return call->host->edit(call, &edit.known);
}

const rayenv_plugin* rayenv_plugin_entry(void) {
  static const LARGER(rayenv_plugin) kTable = {{.struct_size = sizeof(kTable),
                                                .abi_major = RAYENV_ABI_MAJOR,
                                                .abi_minor = 99,
                                                .name = "later_abi",
                                                .create_for_worker = create_for_worker},
                                               {1, 1, 1, 1}};
  return &kTable.known;
}
