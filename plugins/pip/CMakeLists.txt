rayenv_add_bundled_plugin(pip pip.cc)
