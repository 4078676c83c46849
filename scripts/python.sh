#!/bin/sh
# Print the path of the Python to make .venv with. That is the one in .python-version, which ONNX Runtime needs.
# With "or-later", a newer one will do where that one is absent. $PYTHON, if set, is the only one tried.
pinned=$(cat .python-version)
own="${LITEBD_CACHE:-$HOME/.cache/litebd}/python$pinned"

# pyenv follows .python-version inside the checkout, even to a version that it lacks, so each is tried outside too.
find_python() {
  test="import sys; assert sys.version_info[:2] $1 tuple(map(int, '$pinned'.split('.'))); print(sys._base_executable)"
  shift
  for python in "$@"; do
    "$python" -c "$test" 2>/dev/null && exit 0
    (cd / && "$python" -c "$test" 2>/dev/null) && exit 0
  done
}

if [ -n "${PYTHON:-}" ]; then
  find_python ">=" "$PYTHON"
  echo "PYTHON=$PYTHON is not Python $pinned or later" >&2
  exit 1
fi
find_python == "python$pinned" python3 "$own/bin/python" "$(uv python find --system "$pinned" 2>/dev/null)"
[ "${1:-}" = or-later ] && find_python ">=" python3 python3.15

if command -v uv >/dev/null && uv python install "$pinned" >&2; then
  find_python == "$(uv python find --system "$pinned")"
fi
if command -v micromamba >/dev/null && micromamba create -qy -p "$own" -c conda-forge "python=$pinned" >&2; then
  find_python == "$own/bin/python"
fi
echo "Python $pinned is needed: install it, for example with \`pipx run uv python install $pinned\`, and try again" >&2
exit 1
