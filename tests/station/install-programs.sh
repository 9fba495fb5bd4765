#!/bin/sh
# The station's tests drive a real Chromium and a real PostgreSQL. This installs Debian's, if they are missing.
set -eu

missing=""
command -v chromium >/dev/null || missing="chromium fonts-dejavu-core"
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql"
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Not installed: $missing. The tests that need them will be skipped." >&2
    exit 0
fi

as_root=""
[ "$(id -u)" -eq 0 ] || as_root=sudo
apt="$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=120"
for pause in 0 5 20; do
    sleep $pause
    # An unrelated package source that is down makes this fail, and need not stop the install.
    $apt update || true
    if $apt install --yes --no-install-recommends $missing >/dev/null; then
        exit 0
    fi
done
echo "apt-get could not install: $missing" >&2
exit 1
