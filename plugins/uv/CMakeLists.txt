rayenv_add_bundled_plugin(uv uv.cc)
rayenv_embed_python(uv helper.py)
