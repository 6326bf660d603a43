package ep

import (
	"cmp"
	"slices"
	"time"

	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ibgda/loopback"
	"github.com/warpbell/warpbell/internal/abi"
	"github.com/warpbell/warpbell/kernels"
	"github.com/warpbell/warpbell/ptxgen"
)

// Config describes a Buffer. All of it but RegisteredBytes and CallerOrdersStreams is the same on every rank.
type Config struct {
	MaxTokens int // the most tokens that one rank has in a batch of normal mode, up to 1048576; 0 leaves that mode out
	Hidden    int // a multiple of 8, up to 32768
	Experts   int // a multiple of the number of ranks, up to 4096
	TopK      int // up to 32

	// Expanded gives normal mode a row for each (token, expert), grouped by expert, as a grouped GEMM reads them.
	// See [Rows].
	Expanded bool
	// BothLayouts lets each handle choose whether it is expanded: see [Buffer.HandleAt]. It doubles normal mode's
	// kernels. Expanded is then the choice of [Buffer.NewHandle] and [Config.MaxRows].
	BothLayouts bool

	// AllowRepeats lets a token name an expert in several slots, as routers do for padding that is NaN. Without it such
	// a batch is refused. Every slot's weight counts. Normal mode passes each slot on: among a row's indices, or with
	// Expanded as a row of its own. Low-latency mode gives the expert one row, and weights its answer once for each slot.
	AllowRepeats bool

	// LocalReduce is for the layouts with a row for each expert: the expanded one, and low-latency mode. In combine a
	// rank first sums its own rows of a token, in slot order, and rounds that to BF16. So one row travels for each
	// (token, rank), and the result has other bits. Low-latency mode then takes its weights in [Routing].
	LocalReduce bool

	// NaNOnRefusal is for callers that never Wait. A combine that is refused fills its output with NaN, weights too, for
	// as many tokens as the batch's Routing had. So does one whose last dispatch was refused. After a combine that
	// failed, each element is either right or NaN.
	NaNOnRefusal bool
	// StridedScales lets normal dispatch read and write scales that are not row-major: see [Strides].
	StridedScales bool
	// RowSources lets dispatch write where each row came from: see Sources in [Rows] and [ExpertRows].
	RowSources bool

	LowLatency LowLatencyConfig

	// CallerOrdersStreams is for a host framework, which captures and replays graphs unseen. The caller sees to it that
	// the buffer's calls run one after another, and the buffer never touches a stream but in the call that is given it.
	// So Wait is [Buffer.Poll], and before Close, Masked, Unmask or Trace the caller must wait for the calls itself.
	CallerOrdersStreams bool

	// RegisteredBytes is how much memory [Buffer.Alloc], [Buffer.AllocRows] and [Buffer.AllocExpertRows] can hand out.
	// See [Config.RowsBytes] and [Config.ExpertRowsBytes].
	RegisteredBytes int64

	// Engines are tried in order for traffic between nodes, until one works on every rank.
	// None means mlx5 and then the proxy, on NICs that are chosen, if the ranks have real GPUs and are in several
	// processes or on several GPUs. Otherwise it means the loopback engine, which needs all ranks in one
	// process and on one GPU. So processes with no GPU or no NIC must name an engine.
	Engines []ibgda.Driver

	// ExtraDTypes are the types that dispatch can carry beside BF16 and FP8: MXFP8, NVFP4 or both. Each costs no memory,
	// but more kernels to compile.
	ExtraDTypes []DType

	// Variants, if not empty, lists the kernels that the buffer compiles, of any type. Fewer make it quicker to create.
	// Each of its modes needs a dispatch and a combine; layout's kernels come by themselves. A call that needs another
	// is refused.
	Variants []kernels.Variant

	// The rest is tuning, where zero chooses for you. [Buffer.Shape] has what was chosen.
	SMs         int // that each rank's kernels take
	ChunkTokens int // the most tokens in one network write
	RingChunks  int // chunks that one warp may have on their way to one node
	PieceBytes  int // about the most of one row that combine stages at a time
	QueueDepth  int // work requests that a queue pair holds; a power of two

	// Strategy is who shares a queue pair, when its doorbell rings, and how often a request asks for a completion.
	Strategy ibgda.Strategy
	// Probe has the kernels count and time what they do with their queues: see [Buffer.Trace].
	Probe ibgda.Probe
	// PeerLatency is for benchmarks of ranks that share a card. It delays each access to another rank of the node as a
	// link with that round trip would, up to 1 ms.
	PeerLatency time.Duration
}

// LowLatencyConfig gives a Buffer low-latency mode: see [MicroBatch]. Its zero value leaves the mode out.
type LowLatencyConfig struct {
	MaxTokens int // the most tokens that one rank has in a micro-batch; up to 4096
	InFlight  int // calls that may have been sent and not yet received, up to 8; zero means 2
	// MaskAfter, if not zero, is how long a call waits for a rank before it masks that rank and goes on without it.
	// It is at most the group's timeout. Masking costs memory and some speed: see [Buffer.Masked].
	MaskAfter time.Duration
}

func (c LowLatencyConfig) shape() LowLatencyShape {
	if c == (LowLatencyConfig{}) {
		return LowLatencyShape{}
	}
	return LowLatencyShape{
		MaxTokens: c.MaxTokens, InFlight: cmp.Or(c.InFlight, defaultInFlight), Masking: c.MaskAfter != 0,
	}
}

const (
	defaultInFlight   = 2
	defaultQueueDepth = 64
)

func (c Config) shape(nodes, ranksPerNode int, cards []card) (abi.Shape, error) {
	engine := c.engineKernels(nodes, cards)
	s := abi.Shape{
		Nodes: nodes, RanksPerNode: ranksPerNode, SMs: cmp.Or(c.SMs, chooseSMs(cards, engine)),
		MaxTokens: c.MaxTokens, Hidden: c.Hidden, Experts: c.Experts, TopK: c.TopK,
		Expanded: c.Expanded, AllowRepeats: c.AllowRepeats, BothLayouts: c.BothLayouts,
		NaNOnRefusal: c.NaNOnRefusal, StridedScales: c.StridedScales, RowSources: c.RowSources,
		LocalReduce: c.LocalReduce, PeerLatency: c.PeerLatency, CacheBytes: chooseCacheBytes(cards),
		ChunkTokens: cmp.Or(c.ChunkTokens, 1), RingChunks: cmp.Or(c.RingChunks, 2),
		PieceBytes: cmp.Or(c.PieceBytes, 1), SharedBytes: chooseSharedBytes(cards),
		Queues:     ibgda.Options{Depth: cmp.Or(c.QueueDepth, defaultQueueDepth), Scope: ptxgen.GPU},
		LowLatency: c.LowLatency.shape(), Strategy: c.Strategy, Probe: c.Probe,
	}
	s.Queues.BlueFlame = c.Strategy.Doorbell == ibgda.BlueFlameDoorbell()
	if err := s.Validate(); err != nil {
		return s, configErrorf("%v", err)
	}
	if c.ChunkTokens == 0 {
		// There is a ring for each other node, so many nodes get small chunks.
		s.ChunkTokens = max(1, min(4, 32/nodes, s.ChannelTokens()))
	}
	if c.PieceBytes == 0 {
		s.PieceBytes = choosePieceBytes(s)
	}
	if slices.Contains(c.Engines, nil) {
		return s, configErrorf("one of the Engines is nil")
	}
	if c.LowLatency.MaskAfter < 0 {
		return s, configErrorf("LowLatency.MaskAfter is %v: it must not be negative", c.LowLatency.MaskAfter)
	}
	if s.HasExpanded() && c.MaxTokens == 0 {
		return s, configErrorf("Expanded is a layout of normal mode, which a MaxTokens of 0 leaves out")
	}
	if c.RegisteredBytes < 0 {
		return s, configErrorf("RegisteredBytes is %d: it must not be negative", c.RegisteredBytes)
	}
	if _, err := c.variants(s); err != nil {
		return s, err
	}
	return s, checkResident(s.SMs, engine, cards)
}

func (c Config) drivers() []ibgda.Driver {
	if len(c.Engines) == 0 {
		return []ibgda.Driver{loopback.Driver{}}
	}
	return c.Engines
}

func settingsOf(s abi.Shape, c Config) []setting {
	return []setting{
		{"MaxTokens", s.MaxTokens}, {"Hidden", s.Hidden}, {"Experts", s.Experts}, {"TopK", s.TopK}, {"SMs", s.SMs},
		{"ChunkTokens", s.ChunkTokens}, {"RingChunks", s.RingChunks}, {"PieceBytes", s.PieceBytes},
		{"QueueDepth", s.Queues.Depth}, {"Expanded", oneIf(s.Expanded)}, {"AllowRepeats", oneIf(s.AllowRepeats)},
		{"BothLayouts", oneIf(s.BothLayouts)}, {"NaNOnRefusal", oneIf(s.NaNOnRefusal)},
		{"StridedScales", oneIf(s.StridedScales)}, {"RowSources", oneIf(s.RowSources)},
		{"LocalReduce", oneIf(s.LocalReduce)},
		{"LowLatency.MaxTokens", s.LowLatency.MaxTokens}, {"LowLatency.InFlight", s.LowLatency.InFlight},
		{"LowLatency.MaskAfter, in nanoseconds,", int(c.LowLatency.MaskAfter)},
		{"the number of Engines", len(c.drivers())},
		{"Strategy.CompletionInterval", s.Strategy.CompletionInterval},
		{"Probe.Counters", oneIf(s.Probe.Counters)}, {"Probe.Events", s.Probe.Events},
		{"PeerLatency, in nanoseconds,", int(s.PeerLatency)},
	}
}
