# Helpers that the scripts share. Sourcing this file changes to the top of the checkout.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# One virtualenv has the newest Ray and the tools; the other has the oldest supported Ray.
export VENV=$PWD/build/venv OLD_VENV=$PWD/build/venv-oldest

# In some older Ray versions, Serve and Data need these packages but do not declare them.
# shellcheck disable=SC2034 # The scripts that source this file use the array.
FOR_OLD_RAYS=('protobuf<7' jinja2 'pandas<3')

say() { printf '\n== %s\n' "$*" >&2; }
die() { echo "${0##*/}: $*" >&2; exit 1; }

# once NAME COMMAND...: runs the command unless it last succeeded with the same arguments.
once() {
  local stamp=build/stamps/$1
  shift
  [ "$(cat "$stamp" 2>/dev/null)" != "$*" ] || return 0
  "$@"
  mkdir -p build/stamps
  echo "$*" >"$stamp"
}

system_packages() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "setup: this is not Debian or Ubuntu, so install the equivalents of: $*" >&2
    return
  fi
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}"
}

python_packages() {
  say "Installing ${*:2}"
  [ -x "$1/bin/pip" ] || "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet --upgrade "${@:2}"
}

# beside_ray VIRTUALENV VERSION [REQUIREMENT...]: installs that Ray and the tests' packages.
beside_ray() {
  python_packages "$1" "ray[default,data,serve,tune,cpp]==$2" boto3 psutil pytest pytest-timeout uv "${@:3}"
}

# make_small_venv FOLDER: creates an empty virtualenv that can import the packages of $VENV.
make_small_venv() {
  "$VENV/bin/python" -m venv --without-pip "$1"
  echo "import site; site.addsitedir(r'''$(echo "$VENV"/lib/*/site-packages)''')" \
    >"$(echo "$1"/lib/*/site-packages)/main.pth"
}

ray_version() { "$VENV/bin/pip" show ray | sed -n 's/^Version: //p'; }

install_wheel() { "$1/bin/pip" install --quiet --no-deps --no-index --force-reinstall build/dist/*.whl; }

install_preloads() {
  once preloads "$VENV/bin/pip" install --quiet --upgrade --target build/preloads/site-packages \
    torch transformers sentence-transformers scikit-learn pandas numexpr pyarrow
}

# Makes build/venv-ml, which has the packages of $VENV and those of install_preloads, and downloads
# a model to build/minilm.
make_ml_venv() {
  local venv=$PWD/build/venv-ml
  install_preloads
  make_small_venv "$venv"
  echo "$PWD/build/preloads/site-packages" >"$(echo "$venv"/lib/*/site-packages)/preloads.pth"
  sed "1s|$VENV|$venv|" "$VENV/bin/rayenv" | install /dev/stdin "$venv/bin/rayenv"
  once minilm "$venv/bin/python" -c "import sentence_transformers as s
s.SentenceTransformer('sentence-transformers/all-MiniLM-L6-v2').save('build/minilm')"
}
