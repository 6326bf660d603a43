#!/usr/bin/env bash
# Runs what needs a GPU, most important first, on a host that needs no Go. See docs/kernels.md.
#
# Usage: scripts/check-gpu.sh pack ARCHIVE [OLMOE_COUNTS.json]    where Go is
#        ./check-gpu.sh [PART...]                                 in the unpacked archive
#
# The parts are bench, starts, models, presets, torchrun, cast, python, sanitizer, tests and sweep; the default is all.
# The part python needs a wheel: name one in $WHEEL when packing.
# Everything printed goes to $LOG too. Checks run one at a time: many CUDA contexts at once open slowly, or fail.
set -uo pipefail

packages=(tests/instructions gpu gpu/cuda ptxgen/warp ibgda ibgda/loopback ibgda/conformance lab internal/harness/internal/onelaunch cmd/warpbell/internal/doctor examples/moelayer examples/allgather tests/transfer tests/lab tests/lowlatency tests/moe tests/failures)

if [[ ${1-} == pack ]]; then
	set -e
	archive=${2:?name the archive to write} root=$(dirname "$0")/.. work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	export CGO_ENABLED=0
	go -C "$root" build -trimpath -ldflags='-s -w' -o "$work/warpbell" ./cmd/warpbell
	for package in "${packages[@]}" cmd/warpbell/internal/app kernels/internal/peerlatency; do
		go -C "$root" test -c -trimpath -ldflags='-s -w' -o "$work/${package//\//-}.test" "./$package"
	done
	cp "$0" "$work/check-gpu.sh"
	cp "$root/scripts/torch-cast.py" "$work"
	if [[ -n ${WHEEL-} ]]; then
		cp "$WHEEL" "$work"
		cp -r "$root/python/tests" "$root/python/benchmarks" "$work"
	fi
	[[ -z ${3-} ]] || cp "$3" "$work/counts.json"
	tar -czf "$archive" -C "$work" .
	exit
fi

cd "$(dirname "$0")" || exit
failures=0

# check SECONDS PATTERN COMMAND... shows the lines of a success that match, and the end of a failure.
# If $says is set, a success must print that.
check() {
	local limit=$1 pattern=$2 start=$SECONDS out status
	shift 2
	out=$(timeout "$limit" "$@" 2>&1)
	status=$?
	[[ $status != 0 || $out == *"${says-}"* ]] || status=1 out+=$'\n'"it should have said: $says"
	printf '== %s\n%s\n' "$*" "$out" >>"${LOG:-check-gpu.log}"
	echo "== status $status in $((SECONDS - start))s: $*"
	if ((status == 0)); then
		grep -E "$pattern" <<<"$out"
	else
		failures=$((failures + 1))
		tail -n 25 <<<"$out" | cut -c 1-200
	fi
}

run=(./warpbell run --gpu cuda --nic loopback)
table='^ +(bf16|fp8|dispatch|combine)'

part_bench() {
	nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
	check 240 . ./warpbell bench --gpu cuda --suite
	check 30 ^Benchmark ./kernels-internal-peerlatency.test -test.run "^$" -test.bench Pinned -test.benchtime 3x
	local loads=()
	[[ ! -f counts.json ]] || loads=(--loads counts.json:arxiv/7)
	check 180 '^Missed|\*' ./warpbell bench --gpu cuda --suite=models "${loads[@]}"
}

# A kernel that does not start shows in a few starts of a hundred, at a buffer's first call. $STARTS sets how many.
part_starts() {
	local starts=${STARTS:-300} before=$failures i
	for ((i = 0; i < starts; i++)); do
		check 30 '^Verdict' ./warpbell bench --gpu cuda --nodes 2 --ranks-per-node 8 --hidden 7168 --experts 256 \
			--tokens 16 --dtype bf16 --memory registered --iters 1 --timeout 2s >/dev/null
	done
	echo "== $((failures - before)) of $starts starts failed"
}

part_models() {
	for nodes in 1 2; do
		local job=("${run[@]}" --tokens 4096 --nodes "$nodes" --ranks-per-node 8)
		check 60 ^Digest "${job[@]}" --model deepseek-v3 --dtype bf16 --iters 2
		check 60 ^Digest "${job[@]}" --model deepseek-v3 --dtype fp8 --iters 2
		[[ ! -f counts.json ]] || check 60 ^Digest "${job[@]}" --model olmoe --loads counts.json:arxiv/7
	done
	for mode in normal low-latency; do
		check 30 ^Digest ./warpbell run --gpu cuda --nic soft --mode "$mode"
	done
}

part_presets() {
	check 300 ^PASS ./cmd-warpbell-internal-app.test -test.run EveryModel/cuda
}

# Two processes take turns on the one card, and must give the digest that one process gives.
part_torchrun() {
	local job digest launch=(torchrun --standalone --nproc-per-node 2 --no-python)
	for mode in normal low-latency; do
		job=(./warpbell run --gpu cuda --mode "$mode" --hidden 7168 --dtype fp8 --iters 2)
		digest=$("${job[@]}" --nodes 1 --ranks-per-node 2 | grep ^Digest)
		says=${digest:-a digest} check 120 '^(Launch|GPU|Job|Digest)' "${launch[@]}" "${job[@]}" --nodes 1
	done
	says='virtual memory API' check 120 '^(Sharing|Digest)' "${launch[@]}" ./warpbell run --gpu cuda
	says='legacy IPC' check 120 '^(Sharing|Digest)' env WARPBELL_SHARING=ipc "${launch[@]}" ./warpbell run --gpu cuda
	says='1 node x 2 ranks' check 120 '^(Launch|Job)' "${launch[@]}" ./warpbell run --gpu cuda --memory ordinary
	check 120 '^(NIC|Digest)' "${launch[@]}" ./warpbell run --gpu cuda --nodes 2 --nic soft
	check 120 "^Warning|$table" "${launch[@]}" ./warpbell bench --gpu cuda --dtype bf16 --memory registered --iters 3
}

part_sanitizer() {
	for package in moe lowlatency; do
		check 180 SUMMARY compute-sanitizer --error-exitcode 1 "./tests-$package.test" -test.run OneLaunchOnACard
	done
}

part_cast() {
	check 60 . python3 torch-cast.py cuda
}

part_python() {
	if [[ ! -d benchmarks ]]; then
		echo '== python is left out: the archive was packed with no WHEEL'
		return
	fi
	python3 -m zipfile -e warpbell-*.whl site
	local -x PYTHONPATH=$PWD/site GLOO_SOCKET_IFNAME=lo
	check 120 'ranks|median' torchrun --standalone --nproc-per-node 2 benchmarks/host_time.py
	check 60 'ranks|median' torchrun --standalone --nproc-per-node 1 benchmarks/beside_compute.py
	says=' passed' check 400 ' passed' python3 -m pytest -q tests -k cuda
}

part_tests() {
	for package in "${packages[@]}"; do
		local flags=(-test.skip /emu)
		[[ $package != tests/moe && $package != tests/lowlatency ]] || flags+=(-rapid.checks 6)
		[[ $package != tests/failures ]] || flags+=(-test.run 'OnACard|Hundred|TwoGroups' -test.parallel 1)
		[[ $package != tests/transfer ]] || flags+=(-test.run OnACard)
		[[ $package != tests/lab ]] || flags+=(-test.run UnderTheModel)
		check 400 ^PASS "./${package//\//-}.test" "${flags[@]}"
	done
	# As in a host framework's process: lazy loading, and 8 hardware queues.
	check 120 ^PASS env WARPBELL_TEST_ATTACH=1 CUDA_MODULE_LOADING=LAZY ./gpu-cuda.test -test.run Card
}

part_sweep() {
	local sweep=(./warpbell lab sweep --gpu cuda)
	check 240 . "${sweep[@]}" --engine-sms 8 --iters 7
	check 120 . "${sweep[@]}" --engine-sms 8 --iters 7 --mode low-latency --messages 0 --qp-plan per-sm,striped:2
	check 60 . "${sweep[@]}" --nic soft --nodes 2 --sms 2 --tokens 64 --iters 1 --messages 2 --qp-plan striped:2 --doorbell blueflame
	check 60 . "${sweep[@]}" --tokens 4096 --qp-plan per-sm --doorbell warp --messages 0 --link-bandwidth 50 --link-latency 3us --iters 5
}

# Without a card the tests would skip, and seem to pass.
"${run[@]}" --nodes 1 --ranks-per-node 1 >/dev/null || exit

(($#)) || set -- bench starts models presets torchrun cast python sanitizer tests sweep
for part; do
	if declare -F "part_$part" >/dev/null; then
		"part_$part"
	else
		echo "check-gpu: there is no part named $part" >&2
		exit 2
	fi
done
echo "$failures failed"
((failures == 0))
