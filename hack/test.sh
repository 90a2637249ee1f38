#!/usr/bin/env bash
# Runs go test under the race detector, with the given packages and flags.
# It reports every skipped test, and with CI=true fails on one.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
cd "$(dirname "$0")/.."

# The race detector needs cgo.
from_debian "$(go env CC | cut -d ' ' -f 1)" gcc libc6-dev
# The conformance suite's pods answer with socat.
from_debian socat socat || true

# gcloud is a download of over 100 MB that Debian lacks, so only CI fetches it.
if ! have gcloud; then
	if [[ ${CI:-} == true || -e $cache/gcloud/.complete ]] && from_conda_forge gcloud google-cloud-sdk; then
		export PATH="$PATH:$cache/gcloud/bin" CLOUDSDK_PYTHON="$cache/gcloud/bin/python3"
	else
		say "gcloud is missing, so its tests will be skipped. conda-forge has it as google-cloud-sdk."
	fi
fi

# Only -v names skipped tests. Keep the rest of its output for failed packages.
# The detector crashes if two threads fire timers of testing/synctest at once (https://go.dev/issue/78156).
# -cpu=1 prevents that. Races are still found, because it judges by synchronization and not by timing.
# The programs that tests build need no cgo, and without it they find their dependencies compiled.
GOGC=${GOGC:-400} hack/progress.sh "Testing under the race detector. A package is named when it has finished." \
	env CGO_ENABLED=1 go test -race -cpu=1 -exec 'env CGO_ENABLED=0' -v -timeout=30m "$@" | awk -v ci="${CI:-}" '
	/^ *--- SKIP/      { print; skipped++; next }
	/^(ok|\?) /        { if ($1 == "ok") print; held = 0; fflush(); next }
	/^FAIL\t/          { for (i = 0; i < held; i++) print lines[i]; print; held = 0; fflush(); next }
	/^=== (RUN|PAUSE)/ { next }
	/^ *--- PASS/      { next }
	                   { lines[held++] = $0 }
	END {
		if (skipped) print "Skipped tests: " skipped (ci == "true" ? ", which CI=true forbids." : ".")
		exit (skipped && ci == "true")
	}'
