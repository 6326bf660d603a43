package ptxgen

import "github.com/warpbell/warpbell/ptxgen/ir"

// Eq is x == y.
func (x Int[T]) Eq(y Int[T]) Pred { return x.compare(ir.Eq, y.value) }

// EqN is x == n.
func (x Int[T]) EqN(n int) Pred { return x.Eq(x.lit(n)) }

// Eq is x == y, with Go's rule for NaN.
func (x F32) Eq(y F32) Pred { return x.compare(ir.Eq, y.value) }

// Ne is x != y.
func (x Int[T]) Ne(y Int[T]) Pred { return x.compare(ir.Ne, y.value) }

// NeN is x != n.
func (x Int[T]) NeN(n int) Pred { return x.Ne(x.lit(n)) }

// Ne is x != y, with Go's rule for NaN.
func (x F32) Ne(y F32) Pred { return x.compare(ir.Ne, y.value) }

// Lt is x < y.
func (x Int[T]) Lt(y Int[T]) Pred { return x.compare(ir.Lt, y.value) }

// LtN is x < n.
func (x Int[T]) LtN(n int) Pred { return x.Lt(x.lit(n)) }

// Lt is x < y, with Go's rule for NaN.
func (x F32) Lt(y F32) Pred { return x.compare(ir.Lt, y.value) }

// Le is x <= y.
func (x Int[T]) Le(y Int[T]) Pred { return x.compare(ir.Le, y.value) }

// LeN is x <= n.
func (x Int[T]) LeN(n int) Pred { return x.Le(x.lit(n)) }

// Le is x <= y, with Go's rule for NaN.
func (x F32) Le(y F32) Pred { return x.compare(ir.Le, y.value) }

// Gt is x > y.
func (x Int[T]) Gt(y Int[T]) Pred { return x.compare(ir.Gt, y.value) }

// GtN is x > n.
func (x Int[T]) GtN(n int) Pred { return x.Gt(x.lit(n)) }

// Gt is x > y, with Go's rule for NaN.
func (x F32) Gt(y F32) Pred { return x.compare(ir.Gt, y.value) }

// Ge is x >= y.
func (x Int[T]) Ge(y Int[T]) Pred { return x.compare(ir.Ge, y.value) }

// GeN is x >= n.
func (x Int[T]) GeN(n int) Pred { return x.Ge(x.lit(n)) }

// Ge is x >= y, with Go's rule for NaN.
func (x F32) Ge(y F32) Pred { return x.compare(ir.Ge, y.value) }
