rayenv_add_bundled_plugin(uv uv.cc wheel_cache.cc)
rayenv_embed_python(uv helper.py)
