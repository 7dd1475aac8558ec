"""Prints, as JSON, what an install depends on in this interpreter: python -c THIS."""

import json
import os
import site
import sys

if __name__ == "__main__":
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    identity = [os.path.realpath(sys.executable), sys.prefix, sys.version, os.uname().machine]
    folders = [*own, *site.getsitepackages()]
    print(json.dumps({"identity": identity, "prefix": sys.prefix, "folders": folders}))
