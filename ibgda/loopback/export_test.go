package loopback

import "github.com/warpbell/warpbell/ibgda"

const FirstNumber = firstNumber

func (e *Engine) Pairs() []ibgda.QueuePair { return e.pairs }
