rayenv_add_bundled_plugin(pip pip.cc install_key.cc)
rayenv_embed_python(pip layered_venv.py)
