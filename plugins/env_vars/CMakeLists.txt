rayenv_add_bundled_plugin(env_vars env_vars.cc)
