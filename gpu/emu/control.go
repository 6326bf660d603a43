package emu

// Each If and Block has a predicate register of its own, for the lanes that wait to run on: the Else lanes, then the
// Then lanes; or the lanes that have left the Block. When no lane is active, control skips to the next place where
// some may be.

func (w *warp) skipIfIdle(in *inst) {
	if w.active == 0 {
		w.pc = in.target
	}
}

func beginIf(w *warp, in *inst) {
	cond := *w.pred(in.src[0])
	*w.pred(in.dst[0]) = w.active &^ cond
	w.active &= cond
	w.skipIfIdle(in)
}

func beginElse(w *warp, in *inst) {
	waiting := w.pred(in.dst[0])
	w.active, *waiting = *waiting, w.active
	w.skipIfIdle(in)
}

func beginBlock(w *warp, in *inst) { *w.pred(in.dst[0]) = 0 }

func leave(w *warp, in *inst) {
	leaving := w.enabled(in)
	*w.pred(in.dst[0]) |= leaving
	w.active &^= leaving
	w.skipIfIdle(in)
}

func repeat(w *warp, in *inst) {
	if w.active != 0 {
		w.pc = in.target
	}
}

func join(w *warp, in *inst) {
	w.active |= *w.pred(in.src[0])
	w.skipIfIdle(in)
}
