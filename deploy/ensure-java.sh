#!/bin/sh
# Install Java if that takes no password; otherwise print the command that does.
"${JAVA_HOME:+$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 && exit 0

root="sudo -n"
[ "$(id -u)" = 0 ] && root=""
if command -v apt-get >/dev/null; then
  install="apt-get update -qq && apt-get install -y -qq default-jre-headless"
elif command -v dnf >/dev/null; then
  install="dnf install -y java-21-openjdk-headless"
else
  echo "TorchServe needs Java 17 or later. On macOS, run: brew install --cask temurin@17" >&2
  exit 1
fi
$root sh -c "$install" && exit 0
echo "TorchServe needs Java 17 or later. Run: sudo sh -c '$install'" >&2
exit 1
