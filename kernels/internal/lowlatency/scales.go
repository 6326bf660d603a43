package lowlatency

import (
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/ptxgen"
)

// Scales are [local expert][word][row], as GEMMs read them. A token's words are far apart, so to write them with the
// token takes a request for each: as many as all the rows' data takes. Where a source sends an expert several rows,
// they are neighbours, and other warps write each word of those together.

const (
	tileWords  = 8 // a memory sector
	tileTokens = 4 * ptxgen.WarpSize
	rowLanes   = 8 // that write the rows of one expert
)

// tilesScales reports whether the kernel does that. It needs a warp for each tile, or it would hold up the rows.
func (d dispatcher) tilesScales() bool {
	s := d.Shape
	tiles := s.Ranks() * d.tokenTiles() * abi.CeilDiv(d.Variant.Format.ScaleWords(s.Hidden), tileWords)
	return min(s.LowLatency.MaxTokens, tileTokens)*s.TopK >= 4*s.Experts && tiles <= s.SMs*d.workWarps
}

func (d dispatcher) tokenTiles() int { return abi.CeilDiv(d.Shape.LowLatency.MaxTokens, tileTokens) }

// firstScale is the first word of a row of an expert.
func (d dispatcher) firstScale(expert, row ptxgen.U32) abi.Words {
	return d.Rows.Scales.Row(expert.Mul(d.ScaleWords()), d.Shape.ExpertRows()).At(row)
}

// scaleTile is some words of the scales of some tokens of one source.
type scaleTile struct {
	source, firstToken, firstWord ptxgen.U32
	words                         [tileTokens / ptxgen.WarpSize][tileWords]ptxgen.U32 // a lane has every 32nd token
}

// writeScaleTile has a warp write its tile, if it has one. The last warps have the fewest tokens to place.
func (d dispatcher) writeScaleTile() {
	s := d.Shape
	i := d.U32(s.SMs*d.workWarps - 1).Sub(d.GridWarp())
	t := scaleTile{
		source:     i.RemN(s.Ranks()),
		firstToken: i.DivN(s.Ranks()).RemN(d.tokenTiles()).MulN(tileTokens),
		firstWord:  i.DivN(s.Ranks() * d.tokenTiles()).MulN(tileWords),
	}
	d.If(d.attends(t.source, t.firstWord.Lt(d.ScaleWords())), func() {
		for j := range t.words {
			token := t.firstToken.Add(d.Lane()).AddN(j * ptxgen.WarpSize)
			message, came := d.arrival(t.source, token, token.LtN(s.LowLatency.MaxTokens))
			from := d.message.Scales.In(message).At(t.firstWord)
			for w := range tileWords {
				t.words[j][w] = from.AtN(w).Load(ptxgen.When(came.And(t.firstWord.AddN(w).Lt(d.ScaleWords()))))
			}
		}
		d.For(d.U32(0), d.U32(s.LocalExperts()), d.U32(ptxgen.WarpSize/rowLanes), func(first ptxgen.U32) {
			d.writeScalesOf(t, first.Add(d.Lane().DivN(rowLanes)))
		})
	})
}

// writeScalesOf writes a tile's words for the rows of each lane's expert.
func (d dispatcher) writeScalesOf(t scaleTile, expert ptxgen.U32) {
	s, header := d.Shape, d.from(t.source, sourceSlot.header)
	exists := expert.LtN(s.LocalExperts())
	var chosen [len(t.words)]ptxgen.U32
	rows := d.U32(0)
	for j := range chosen {
		word := t.firstToken.DivN(ptxgen.WarpSize).AddN(j)
		chosen[j] = d.bitmap(header, word, expert).Load(ptxgen.When(exists.And(word.LtN(s.TokenWords()))))
		rows = rows.Add(chosen[j].OnesCount())
	}
	base := d.bases.At(t.source.MulN(s.LocalExperts()).Add(expert)).Load(ptxgen.When(exists))
	base = base.Add(d.chosenBelow(header, expert, t.firstToken, exists))
	first := d.firstScale(expert, base).Row(t.firstWord, s.ExpertRows())

	d.For(d.U32(0), rows.Reduce(ptxgen.Max), d.U32(rowLanes), func(start ptxgen.U32) {
		row := start.Add(d.Lane().RemN(rowLanes))
		token := d.nthSet(chosen[:], row)
		for w := range tileWords {
			value := t.words[0][w].FromLane(token)
			for j := 1; j < len(t.words); j++ {
				value = ptxgen.Select(token.GeN(j*ptxgen.WarpSize), t.words[j][w].FromLane(token), value)
			}
			inside := row.Lt(rows).And(t.firstWord.AddN(w).Lt(d.ScaleWords()))
			first.At(row).AtN(w*s.ExpertRows()).Store(value, ptxgen.When(inside))
		}
	})
}

// nthSet is the place of the set bit of a bitmap that has n others before it.
func (k *kernel) nthSet(bitmap []ptxgen.U32, n ptxgen.U32) ptxgen.U32 {
	place, bits := k.U32(0), bitmap[0]
	skip := func(first, rest ptxgen.U32, width int) {
		past := n.Ge(first.OnesCount())
		n = ptxgen.Select(past, n.Sub(first.OnesCount()), n)
		place = ptxgen.Select(past, place.AddN(width), place)
		bits = ptxgen.Select(past, rest, bits)
	}
	for _, word := range bitmap[1:] {
		skip(bits, word, ptxgen.WarpSize)
	}
	for width := ptxgen.WarpSize / 2; width > 0; width /= 2 {
		skip(bits.AndN(1<<width-1), bits.ShrN(width), width)
	}
	return place
}
