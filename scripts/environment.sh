#!/bin/sh
# Make .venv fit for "serving" or for "testing". One that another Python made is replaced.
set -eu
describe="import sys; print(*sys.version_info[:2], sep='.')"
if [ "$1" = serving ]; then python=$(sh scripts/python.sh or-later); else python=$(sh scripts/python.sh); fi
version=$("$python" -c "$describe")

if [ ! -x .venv/bin/pip ] || [ "$(.venv/bin/python -c "$describe" 2>/dev/null)" != "$version" ]; then
  echo "Making .venv with Python $version"
  "$python" -m venv --clear .venv
fi
for stamp in .venv/for-testing ".venv/for-$1"; do
  [ "$stamp" -nt pyproject.toml ] && exit 0
done

echo "Installing the packages for $1"
if [ "$1" = testing ]; then
  .venv/bin/pip install --quiet --editable '.[dev]'
  # The reference for the Real-ESRGAN stage. Their requirements are for training, and later basicsrs no longer build.
  .venv/bin/pip install --quiet --no-deps basicsr==1.3.3.3 realesrgan==0.3.0
elif [ "$version" = "$(cat .python-version)" ]; then
  .venv/bin/pip install --quiet --editable '.[onnx]'
else
  .venv/bin/pip install --quiet --editable .
fi
touch ".venv/for-$1"
