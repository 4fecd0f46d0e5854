#!/bin/sh
# need.sh PACKAGE CHECK...: installs a Debian package unless the check succeeds.
set -eu
package=$1
shift
if "$@" >/dev/null 2>&1; then exit 0; fi
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
  echo "Please install $package, or your system's equivalent (sudo apt-get install $package)." >&2
  exit 1
fi
apt-get update -qq
apt-get install -y -qq "$package"
