package ir

import "strconv"

var (
	spaces = [...]string{Global: ".global", Shared: ".shared::cta"}
	scopes = [...]string{CTA: ".cta", GPU: ".gpu", Sys: ".sys"}
	orders = [...]string{Relaxed: ".relaxed", Acquire: ".acquire", Release: ".release", AcqRel: ".acq_rel",
		SeqCst: ".sc", MMIO: ".mmio.relaxed"}
	evictions = map[Hint]string{EvictFirst: "evict_first", EvictLast: "evict_last"}
)

func (p *printer) memory(in *Instr, f form) {
	at := func(i int) string { return p.address(in.Src[i], f.src[i], 0) }
	word := func(i int) string { return p.operand(in.Src[i], U32) }
	switch in.Op {
	case OpLoad, OpStore:
		p.access(in, p.address(in.Src[0], f.src[0], in.Offset))
	case OpAtomic:
		p.atomic(in, p.address(in.Src[0], f.src[0], in.Offset))
	case OpFence:
		p.emit(in.Guard, "fence"+orders[in.Order]+scopes[in.Scope])
	case OpFenceProxyAsync:
		p.emit(in.Guard, "fence.proxy.async"+spaces[in.Space])
	case OpMbarInit:
		p.emit(in.Guard, "mbarrier.init.shared::cta.b64", at(0), word(1))
	case OpMbarArrive:
		if in.Src[1] == (Operand{}) {
			p.emit(in.Guard, "mbarrier.arrive.shared::cta.b64", "_", at(0))
		} else {
			p.emit(in.Guard, "mbarrier.arrive.expect_tx.shared::cta.b64", "_", at(0), word(1))
		}
	case OpMbarTryWait:
		p.emit(in.Guard, "mbarrier.try_wait.parity.shared::cta.b64", p.regs.names[in.Dst[0]], at(0), word(1))
	case OpBulkLoad:
		p.hinted(in, "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", "",
			at(0), at(1), word(2), at(3))
	case OpBulkStore:
		p.hinted(in, "cp.async.bulk.global.shared::cta.bulk_group", "", at(0), at(1), word(2))
	case OpBulkCommit:
		p.emit(in.Guard, "cp.async.bulk.commit_group")
	case OpBulkWait:
		p.emit(in.Guard, "cp.async.bulk.wait_group", strconv.Itoa(in.N))
	case OpBulkRead:
		p.emit(in.Guard, "cp.async.bulk.wait_group.read", strconv.Itoa(in.N))
	}
}

func (p *printer) access(in *Instr, address string) {
	qualifiers := orders[in.Order] + scopes[in.Scope] + spaces[in.Space]
	if in.Hint != NoHint {
		qualifiers += ".L1::no_allocate"
	}
	shape := "." + in.Type.String()
	if in.N != 0 {
		shape = ".u" + strconv.Itoa(8*in.N)
	}
	if n := in.elements(); n > 1 {
		shape = ".v" + strconv.Itoa(n) + shape
	}
	if in.Op == OpLoad {
		p.hinted(in, "ld"+qualifiers, shape, vector(p.results(in)), address)
		return
	}
	var values []string
	for _, o := range in.Src[1:] {
		if in.N != 0 {
			o.Imm &= 1<<(8*in.N) - 1
		}
		values = append(values, p.operand(o, in.Type))
	}
	p.hinted(in, "st"+qualifiers, shape, address, vector(values))
}

// hinted prints an instruction that may take an L2 policy, whose qualifier goes between mnemonic and shape.
func (p *printer) hinted(in *Instr, mnemonic, shape string, args ...string) {
	if policy, ok := evictions[in.Hint]; ok {
		p.policies[in.Hint] = true
		mnemonic += ".L2::cache_hint"
		args = append(args, "%"+policy)
	}
	p.emit(in.Guard, mnemonic+shape, args...)
}

func (p *printer) atomic(in *Instr, address string) {
	suffix := orders[in.Order] + scopes[in.Scope] + spaces[in.Space] + foldSuffix(in)
	args := []string{address}
	for _, o := range in.Src[1:] {
		args = append(args, p.operand(o, in.Type))
	}
	unused := len(in.Dst) == 0 || !p.read[in.Dst[0]]
	if unused && in.Fold <= FoldOr && (in.Order == Relaxed || in.Order == Release) {
		p.emit(in.Guard, "red"+suffix, args...)
		return
	}
	result := p.results(in)
	if len(result) == 0 {
		result = append(result, p.regs.fresh(in.Type))
	}
	p.emit(in.Guard, "atom"+suffix, append(result, args...)...)
}
