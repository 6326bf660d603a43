#!/usr/bin/env bash
# Measures verbs/soft beside UCX over TCP on loopback, in turns, and prints medians and ratios. See docs/soft.md.
#
# Usage: scripts/compare-ucx.sh [UCX_PERFTEST...]
#
# Each row takes the best of the given ucx_perftest programs; the default is the one on PATH. ROUNDS (default 5) is
# how often each is measured, though no round starts after a minute.
set -euo pipefail
export LC_ALL=C

die() {
	echo "compare-ucx: $*" >&2
	exit 1
}

# ucx_perftest listens on every address, so the measuring is done in a network namespace that has only loopback.
if [[ ${1-} != --isolated ]]; then
	[[ ${ROUNDS:=5} =~ ^[1-9][0-9]*$ ]] || die "ROUNDS must be a positive number"
	(($#)) || set -- ucx_perftest
	for program in go unshare ip ss timeout "$@"; do
		command -v -- "$program" >/dev/null || die "cannot find $program; ucx_perftest is in Debian's ucx-utils and conda-forge's ucx"
	done
	unshare -rn true || die "cannot make a network namespace: allow user namespaces, or run as root"
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	root=$(dirname "$0")/..
	go -C "$root" build -o "$work/warpbell" ./cmd/warpbell
	go -C "$root" test -c -o "$work/soft.test" ./verbs/soft
	unshare -rn bash "$0" --isolated "$work" "$ROUNDS" "$@"
	exit
fi

work=$2 rounds=$3
shift 3
peers=("$@")
ip link set lo up
export UCX_TLS=tcp UCX_NET_DEVICES=lo
port=20000 server=
trap '[[ -z $server ]] || kill "$server" 2>/dev/null' EXIT

# serve COMMAND... starts a server and waits until it listens on the port.
serve() {
	timeout 30 "$@" >"$work/server" 2>&1 &
	server=$!
	until [[ -n $(ss -Hltn "sport = $port") ]]; do
		kill -0 "$server" 2>/dev/null || die "$1 did not start: $(cat "$work/server")"
		sleep 0.02
	done
}

# measure COMMAND... runs a client, and leaves what it printed in $out.
measure() {
	out=$(timeout 30 "$@" 2>&1) || die "$* failed: $out"
	[[ -z $server ]] || wait "$server" || die "the server of $* failed: $(cat "$work/server")"
	server= port=$((port + 1))
}

# record NAME VALUE FACTOR adds to a series, which is in GB/s or microseconds.
record() {
	[[ $2 =~ ^[0-9][0-9.e+]*$ ]] || die "no figure for $1 in: $out"
	awk -v value="$2" -v factor="$3" 'BEGIN { print value * factor }' >>"$work/series-$1"
}

column() { tail -n 1 <<<"$out" | cut -d , -f "$1" | tr -d ' '; }
field() { sed -nE "s/.*\"$1\": *([0-9.e+]+).*/\1/p" <<<"$out"; }

# ucx NAME SIZE ITERATIONS
ucx() {
	local i test=ucp_put_bw
	[[ $1 != latency ]] || test=ucp_put_lat
	for i in "${!peers[@]}"; do
		serve "${peers[i]}" -p "$port"
		measure "${peers[i]}" 127.0.0.1 -p "$port" -t "$test" -s "$2" -n "$3" -w $(($3 / 10)) -f -v
		if [[ $1 == latency ]]; then
			record "ucx-median-$i" "$(column 2)" 1
			record "ucx-mean-$i" "$(column 4)" 1
		else
			record "ucx-$1-$i" "$(column 6)" 0.001048576
		fi
	done
}

# soft NAME SIZE ITERATIONS [FLAG...]
soft() {
	serve "$work/warpbell" perf --device soft --listen "127.0.0.1:$port"
	measure "$work/warpbell" perf write --device soft --connect "127.0.0.1:$port" --json --size "$2" --iters "$3" "${@:4}"
	if [[ $1 == latency ]]; then
		record soft-median "$(field typical_us)" 1
		record soft-mean "$(field average_us)" 1
	else
		record "soft-$1" "$(field average_bytes_per_second)" 1e-9
	fi
}

# benchmark NAME PATTERN
benchmark() {
	measure "$work/soft.test" -test.run '^$' -test.bench "$2" -test.benchtime 1500x
	record "$1" "$(awk '$NF == "MB/s" { print $(NF - 1) }' <<<"$out")" 0.001
}

for ((round = 0; round < rounds && SECONDS < 60; round++)); do
	echo "round $((round + 1)) of $rounds" >&2
	ucx small 4096 40000
	soft small 4096 200000
	ucx large 1048576 1000
	soft large 1048576 1000 --depth 2
	benchmark ceiling Ceiling
	benchmark stream Stream/write-1MiB
	ucx latency 8 10000
	soft latency 8 10000 --latency
done

median() { sort -g "$1" | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'; }

# row TITLE SERIES OTHER-SERIES UNIT [TARGET] compares with the best of the series whose names start so.
row() {
	local series order=-gr
	[[ $4 != us ]] || order=-g
	for series in "$work/series-$3"*; do median "$series"; done | sort "$order" |
		awk -v title="$1" -v ours="$(median "$work/series-$2")" -v unit="$4" -v target="${5-}" 'NR == 1 {
			ratio = unit == "us" ? $1 / ours : ours / $1
			verdict = target == "" ? "" : sprintf("  %6.2f %s", target, ratio >= target ? "met" : "missed")
			printf "%-36s %7.2f %7.2f %-4s %6.2f%s\n", title, ours, $1, unit, ratio, verdict
		}'
}

echo "$(nproc) processors, $(uname -sr), load $(cut -d ' ' -f 1 /proc/loadavg); medians of $round rounds"
echo "A ratio over 1 means that verbs/soft is faster."
printf '%-36s %7s %7s %-4s %6s  %6s\n' "One-sided write" soft other "" ratio target
row "4 KiB stream, against UCX" soft-small ucx-small GB/s 2
row "1 MiB stream, against UCX" soft-large ucx-large GB/s
row "1 MiB stream, against the ceiling" stream ceiling GB/s 0.7
row "8 B one way, median, against UCX" soft-median ucx-median us 1
row "8 B one way, mean, against UCX" soft-mean ucx-mean us 1
