rayenv_add_bundled_plugin(nsight nsight.cc)
