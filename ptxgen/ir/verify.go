package ir

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxParams is what fits the 4 KiB of arguments that every driver takes.
const maxParams = 512

// Error is a fault in a kernel's code.
type Error struct {
	Kernel string
	Pos    Pos
	Msg    string
}

func (e *Error) Error() string {
	return e.Pos.String() + ": kernel " + printable(e.Kernel) + ": " + e.Msg
}

// Verify checks k, so that it can be printed, assembled and emulated. An error is an *Error.
func (k *Kernel) Verify() error {
	v := verifier{
		kernel: k,
		regs:   make([]regState, len(k.Regs)),
		labels: map[Label]bool{},
	}
	err := v.header()
	if err == nil {
		err = v.list(k.Body)
	}
	if err == nil {
		err = v.params()
	}
	if err != nil {
		return &Error{Kernel: k.Name, Pos: v.pos, Msg: err.Error()}
	}
	return nil
}

type verifier struct {
	kernel *Kernel
	pos    Pos // of the statement being checked

	regs    []regState
	visible []Reg // in order of first write

	labels    map[Label]bool
	enclosing []openBlock
	barriers  [MaxBarriers]*Instr // the first use of each
	paramUses []*Instr
}

type regState struct {
	written, visible bool
	first            Pos
}

type openBlock struct {
	*Block
	left bool // some Break leaves it
}

func (v *verifier) header() error {
	k := v.kernel
	switch {
	case !isIdentifier(k.Name):
		return errors.New("the name must be an ASCII letter followed by letters, digits and underscores")
	case slices.Contains(reservedNames, k.Name):
		return errors.New("PTX reserves that name: choose another")
	case k.Threads < WarpSize || k.Threads > MaxThreads || k.Threads%WarpSize != 0:
		return fmt.Errorf("%d threads: want a multiple of %d, up to %d", k.Threads, WarpSize, MaxThreads)
	case k.SharedBytes < 0 || k.SharedBytes > MaxSharedBytes:
		return fmt.Errorf("%d bytes of shared memory: a block has %d", k.SharedBytes, MaxSharedBytes)
	case len(k.Params) > maxParams:
		return fmt.Errorf("%d parameters: pass at most %d, and the rest in memory", len(k.Params), maxParams)
	}
	for r, t := range k.Regs {
		if Reg(r) != NoReg && !slices.Contains(every, t) {
			return fmt.Errorf("register %d has no type", r)
		}
	}
	return nil
}

// params runs after the body, where the line that declared each parameter is found.
func (v *verifier) params() error {
	for i, name := range v.kernel.Params {
		var err error
		switch {
		case !isIdentifier(name):
			err = fmt.Errorf("parameter %q: want an ASCII letter followed by letters, digits and underscores", name)
		case slices.Contains(v.kernel.Params[:i], name):
			err = fmt.Errorf("parameter %q is declared twice", name)
		default:
			continue
		}
		v.pos = Pos{}
		if use := slices.IndexFunc(v.paramUses, func(in *Instr) bool { return in.N == i }); use >= 0 {
			v.pos = v.paramUses[use].Pos
		}
		return err
	}
	return nil
}

// reservedNames are the identifiers that the assembler takes for keywords.
var reservedNames = []string{"WARP_SZ", "function_name", "inlined_at"}

func isIdentifier(s string) bool {
	return s != "" && isLetter(rune(s[0])) && !strings.ContainsFunc(s, func(r rune) bool { return !isWordRune(r) })
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isWordRune(r rune) bool { return isLetter(r) || '0' <= r && r <= '9' || r == '_' }

func (v *verifier) list(stmts []Stmt) error {
	outer := len(v.visible)
	for _, s := range stmts {
		if err := v.stmt(s); err != nil {
			return err
		}
	}
	for _, r := range v.visible[outer:] {
		v.regs[r].visible = false
	}
	v.visible = v.visible[:outer]
	return nil
}

func (v *verifier) stmt(s Stmt) error {
	switch s := s.(type) {
	case *Instr:
		if s != nil {
			return v.instr(s)
		}
	case *If:
		if s != nil {
			return v.branch(s)
		}
	case *Block:
		if s != nil {
			return v.block(s)
		}
	case *Break:
		if s != nil {
			return v.leave(s)
		}
	case *Comment:
		if s != nil {
			return nil
		}
	}
	return errors.New("a statement is nil")
}

func (v *verifier) branch(s *If) error {
	v.pos = s.Pos
	if err := v.use(s.Cond, Pred); err != nil {
		return err
	}
	if err := v.list(s.Then); err != nil {
		return err
	}
	return v.list(s.Else)
}

func (v *verifier) block(b *Block) error {
	v.pos = b.Pos
	switch {
	case b.Kind > Poll:
		return fmt.Errorf("unknown kind of block %d", b.Kind)
	case v.labels[b.Label]:
		return fmt.Errorf("label %d names two blocks", b.Label)
	}
	v.labels[b.Label] = true
	if b.Kind == Poll {
		if i := slices.IndexFunc(v.enclosing, func(o openBlock) bool { return o.Kind == Poll }); i >= 0 {
			return fmt.Errorf("a Poll inside the Poll at %s: wait for one thing after the other", v.enclosing[i].Pos)
		}
		if err := v.operand(b.Deadline, U64); err != nil {
			return fmt.Errorf("the Poll's deadline: %w", err)
		}
	}
	depth := len(v.enclosing)
	v.enclosing = append(v.enclosing, openBlock{Block: b})
	if err := v.list(b.Body); err != nil {
		return err
	}
	if b.Kind != Once && !v.enclosing[depth].left {
		v.pos = b.Pos
		return errors.New("the loop has no way out: take its Exit somewhere")
	}
	v.enclosing = v.enclosing[:depth]
	return nil
}

func (v *verifier) leave(s *Break) error {
	v.pos = s.Pos
	target := slices.IndexFunc(v.enclosing, func(o openBlock) bool { return o.Label == s.Label })
	if target < 0 {
		return errors.New("an Exit is taken outside the scope or loop that it leaves")
	}
	for i := target; i < len(v.enclosing); i++ {
		v.enclosing[i].left = true
	}
	if s.Cond == NoReg {
		return nil
	}
	return v.use(s.Cond, Pred)
}
