#!/usr/bin/env bash
# Runs a command that is silent for minutes, and says every minute which programs it has running.
#
#   hack/progress.sh WHAT COMMAND...
set -euo pipefail
source "$(dirname "$0")/lib.sh"

what=$1
shift

# The leaves of this script's tree of processes are what does the work.
running() {
	ps -A -o pid= -o ppid= -o comm= | awk -v root=$$ -v reporter="$1" '
		{ parent[$1] = $2; name[$1] = $3; has_child[$2] = 1 }
		END {
			for (pid in parent) {
				for (p = pid; p > 1 && p != root && p != reporter; p = parent[p]);
				sub(".*/", "", name[pid])
				if (p == root && (!has_child[pid] || name[pid] ~ /\.test$/)) print name[pid]
			}
		}' | sort -u | paste -s -d ' ' -
}

say "$what"
{
	reporter=$(exec sh -c 'echo $PPID')
	for ((tick = 1; tick <= 7200; tick++)); do
		sleep 1
		((tick % 60)) || say "  after $((SECONDS / 60)) min: $(running "$reporter")"
	done
} >/dev/null &
trap 'kill $! 2>/dev/null || true' EXIT
"$@"
